const postcss = require("./lib/postcss.js");
const { outcome, sample } = require("./sample.cjs");

const rename = { postcssPlugin: "rename", Rule: (rule) => void (rule.selector = rule.selector.replaceAll(".ui", ".x")) };
sample(200_000, 1).forEach((css, n) => {
  exports[`tree ${n}`] = outcome(() => postcss.parse(css).toJSON().nodes);
  exports[`text ${n}`] = outcome(() => postcss.parse(css).clone().toString());
  exports[`cut short ${n}`] = outcome(() => postcss.parse(css.slice(0, css.length >> 1)).toString());
  exports[`plugin ${n}`] = outcome(() => postcss([rename]).process(css, { from: undefined }).css);
});
