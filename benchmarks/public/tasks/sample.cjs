const { createHash } = require("node:crypto");
const { readFileSync } = require("node:fs");

/** A function that gives whole numbers below its argument. */
function generator(seed) {
  let state = Number(BigInt(seed) % 2147483646n) + 1;
  return (limit) => (state = (state * 48271) % 2147483647) % limit;
}

/** Texts from the corpus, none twice, of about `size` characters in all. */
function sample(size, seed = process.env.ONWARD_SEED ?? 0) {
  const corpus = JSON.parse(readFileSync("corpus.json", "utf8"));
  const below = generator(seed);
  const texts = [];
  while (size > 0) {
    texts.push(...corpus.splice(below(corpus.length), 1));
    size -= texts.at(-1).length;
  }
  return texts;
}

function digest(value) {
  const text = JSON.stringify(value, (_, each) => (typeof each === "bigint" ? `${each}n` : each));
  return createHash("sha256").update(text ?? "").digest("hex").slice(0, 16);
}

/** What a call gives or throws, as a digest. */
function outcome(call) {
  try {
    return digest(call());
  } catch (error) {
    return digest([error.name, error.reason ?? error.message, error.pos, error.loc, error.line, error.column, error.endColumn]);
  }
}

module.exports = { digest, generator, outcome, sample };
