// Every option, the tokenizer and a plugin, on whole and damaged files.
const acorn = require("./dist/acorn.js");
const { generator, outcome, sample } = require("./sample.cjs");

const ODD = [..."(){}[],;.'\"`\n\r\\/#@?*=<é\u2028\u00a0𠮷", "\r\n", "=>", "...", "?.", "/*", "<!--", "\\u0061", "${", "0x", "08", "1_0n"];
ODD.push(" let ", " yield ", " await ", " async ", " class ", " of ", " enum ", " static ", " using ", "/[a-z]+(?<x>.)/u");
const VERSIONS = [3, 5, 6, 2017, 2020, 2022, "latest", "latest", "latest", "latest"];
const FLAGS = ["locations", "ranges", "preserveParens", "allowReturnOutsideFunction", "allowAwaitOutsideFunction", "allowReserved"];
const below = generator(90210);

function parsed(source, options, parser = acorn.Parser) {
  const heard = [];
  const listen = (...given) => void heard.push(given.map((each) => (each?.type ? { ...each, type: each.type.label } : each)));
  const listeners = below(2) && { onToken: listen, onComment: listen, onInsertedSemicolon: listen, onTrailingComma: listen };
  return [parser.parse(source, { ...options, ...listeners }), heard];
}

/** A plugin that overrides what real ones do, and leaves a trace of it. */
const Traced = acorn.Parser.extend((Base) => class extends Base {
  readToken(code) {
    if (code !== 64) return super.readToken(code);
    this.pos++;
    return this.finishToken(acorn.tokTypes.name, "at");
  }
  parseExprAtom(...given) {
    return Object.assign(super.parseExprAtom(...given), { atom: true });
  }
  parseIdent(...given) {
    return Object.assign(super.parseIdent(...given), { ident: true });
  }
  finishNode(node, type) {
    return Object.assign(super.finishNode(node, type), { finished: true });
  }
});

const results = {};
const pieces = [];
sample(600_000, 90210).forEach((source, n) => {
  const options = { ecmaVersion: "latest", sourceType: "module", locations: true };
  results[`whole ${n}`] = outcome(() => parsed(source, options));
  results[`plugin ${n}`] = outcome(() => parsed(source + "\n;@", options, Traced));
  pieces.push(...source.split(/(?<=\n[}]\n)/).filter((piece) => piece.length < 1500));
});
for (let n = 0; n < 6000; n++) {
  const piece = pieces[below(pieces.length)];
  const at = below(piece.length + 1);
  const source = piece.slice(0, at) + ODD[below(ODD.length)] + piece.slice(at + below(2));
  const options = { ecmaVersion: VERSIONS[below(VERSIONS.length)], sourceType: below(2) ? "module" : "script" };
  for (const flag of FLAGS) options[flag] = below(3) === 0;
  results[`damaged ${n}`] = outcome(() => parsed(source, options));
  results[`tokens ${n}`] = outcome(() => [...acorn.tokenizer(source, options)].map((t) => [t.type.label, t.value, t.end, t.loc]));
  results[`expression ${n}`] = outcome(() => acorn.parseExpressionAt(source, at, options));
}
console.log(JSON.stringify(results));
