// Parses a sample of real style sheets, runs two small plugins, and prints the results.
const postcss = require("./lib/postcss.js");
const { digest, sample } = require("./sample.cjs");

const prefix = {
  postcssPlugin: "prefix",
  Declaration: { "user-select": (decl) => void decl.cloneBefore({ prop: "-x-user-select" }) },
};
const tidy = {
  postcssPlugin: "tidy",
  Once(root) {
    root.walkComments((comment) => void comment.remove());
    root.walkDecls(/color$/, (decl) => void (decl.value = decl.value.toLowerCase()));
  },
};

const sheets = sample(1_500_000);
const started = performance.now();
const results = sheets.map((css, n) => postcss([prefix, tidy]).process(css, { from: `sheet-${n}.css` }).css);
console.log(`METRIC seconds=${((performance.now() - started) / 1000).toFixed(6)}`);
console.log("checksum", digest(results));
