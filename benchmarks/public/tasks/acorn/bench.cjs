// Parses a sample of real JavaScript files, as a bundler or a linter would.
const acorn = require("./dist/acorn.js");
const { digest, sample } = require("./sample.cjs");

const sources = sample(2_000_000);
const started = performance.now();
const trees = sources.map((source, n) =>
  acorn.parse(source, { ecmaVersion: "latest", sourceType: "module", locations: n % 4 === 0 }),
);
console.log(`METRIC seconds=${((performance.now() - started) / 1000).toFixed(6)}`);
console.log("checksum", digest([trees.slice(0, 8), trees.map((tree) => tree.body.map((node) => node.end))]));
