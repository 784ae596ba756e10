// The package has no tests, so this holds it to the results that the original gave.
const { existsSync, readFileSync, writeFileSync } = require("node:fs");

const results = require("./cases.cjs");
if (!existsSync("expected.json")) writeFileSync("expected.json", JSON.stringify(results));
const expected = JSON.parse(readFileSync("expected.json", "utf8"));
const wrong = Object.keys(expected).filter((name) => results[name] !== expected[name]);
console.log(wrong.length ? `Different results in cases.cjs: ${wrong.slice(0, 10).join(", ")}` : "All results are right.");
process.exit(wrong.length ? 1 : 0);
