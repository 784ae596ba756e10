// The tree's public methods, plugins that edit while they walk, and source maps, on whole and damaged sheets.
const postcss = require("./lib/postcss.js");
const { generator, outcome, sample } = require("./sample.cjs");

const ODD = [..."(){}[],;:'\"\n\r\f\t\\/@!*_é\ufeff", "\r\n", "/*", "*/", "/**/", "url(", "url( a b)", "--x:", " !important", " ! important ", "\\31 "];
const below = generator(90210);
const EDITS = [
  (node) => node.remove(),
  (node) => node.cloneBefore({ copy: true }),
  (node) => node.cloneAfter({ copy: true }),
  (node) => node.replaceWith(postcss.comment({ text: "gone" })),
  (node) => node.parent.prepend({ text: "first" }),
  (node) => node.parent.append("b { c: d }"),
  (node) => node.cleanRaws(),
  (node) => (node.type === "decl" ? (node.value += " x") : node.append?.({ prop: "e", value: "f" })),
];

function edited(css, seed) {
  const choose = generator(seed);
  const seen = [];
  let left = 12;
  const visit = (event) => (node, { result }) => {
    seen.push(`${event} ${node.prop ?? node.selector ?? node.name} ${node.parent?.index(node)} ${node.next()?.type}`);
    if (left > 0 && node.parent && choose(6) === 0 && left--) EDITS[choose(EDITS.length)](node);
    if (choose(40) === 0 && node.source) node.warn(result, "look", { word: node.prop });
  };
  const events = ["Root", "Rule", "RuleExit", "AtRule", "AtRuleExit", "Declaration", "Comment"].filter(() => choose(2));
  const visitor = { postcssPlugin: "visitor", ...Object.fromEntries(events.map((event) => [event, visit(event)])) };
  const keyed = { postcssPlugin: "keyed", Declaration: { color: visit("color") }, AtRule: { media: visit("media") } };
  const walker = { postcssPlugin: "walker", Once: (root, helpers) => root.walk((node) => void visit("walk")(node, helpers)) };
  const map = choose(3) === 0 && { inline: false };
  const result = postcss([visitor, keyed, walker].filter(() => choose(3))).process(css, { from: "a.css", to: "b.css", map });
  return [result.css, result.map?.toJSON().mappings, seen, result.warnings().map((each) => [each.line, each.column, each.endColumn])];
}

function described(css) {
  const root = postcss.parse(css);
  const lists = [];
  root.walkRules((rule) => void lists.push(rule.selectors, rule.positionBy({ index: 1 }), rule.raw("between", "beforeOpen")));
  return [root.toJSON().nodes, root.toString(), postcss.fromJSON(root.toJSON()).toString(), lists];
}

const results = {};
const pieces = [];
sample(400_000, 90210).forEach((css, n) => {
  results[`whole ${n}`] = outcome(() => described(css));
  results[`whole edited ${n}`] = outcome(() => edited(css, n + 1));
  pieces.push(...css.split(/(?<=\n[}]\n)/).filter((piece) => piece.length < 1500));
});
for (let n = 0; n < 4000; n++) {
  const piece = pieces[below(pieces.length)] + pieces[below(pieces.length)];
  const at = below(piece.length + 1);
  const css = piece.slice(0, at) + ODD[below(ODD.length)] + piece.slice(at + below(2));
  results[`damaged ${n}`] = outcome(() => described(css));
  results[`edited ${n}`] = outcome(() => edited(piece, n * 7919));
}
console.log(JSON.stringify(results));
