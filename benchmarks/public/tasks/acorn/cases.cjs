const acorn = require("./dist/acorn.js");
const { outcome, sample } = require("./sample.cjs");

const options = { ecmaVersion: "latest", sourceType: "module" };
sample(300_000, 1).forEach((source, n) => {
  exports[`tree ${n}`] = outcome(() => acorn.parse(source, { ...options, locations: true, ranges: true }));
  exports[`tokens ${n}`] = outcome(() => [...acorn.tokenizer(source.slice(0, 3000), options)].map((t) => t.value));
  exports[`cut short ${n}`] = outcome(() => acorn.parse(source.slice(0, source.length >> 1), options));
  exports[`ES5 ${n}`] = outcome(() => acorn.parse(source, { ecmaVersion: 5 }));
});
