"""Every documented option and the tree's public methods, on whole, real and damaged SQL."""

import json
import random
from pathlib import Path

import sqlparse
from bench import statement
from outcomes import outcome
from sqlparse import keywords, lexer, tokens

OPTIONS = [
    {"reindent": True, "indent_width": 4, "comma_first": True},
    {"reindent": True, "wrap_after": 30, "indent_tabs": True, "indent_after_first": True},
    {"reindent": True, "indent_columns": True, "compact": True},
    {"reindent_aligned": True, "identifier_case": "upper"},
    {"strip_comments": True, "strip_whitespace": True, "keyword_case": "capitalize"},
    {"use_space_around_operators": True, "truncate_strings": 4},
    {"output_format": "python", "reindent": True},
]
ODD = [
    *"()[],;.'\"`\n\r\t$@#?\\é\u212a",
    "::",
    ":=",
    "--",
    "/*",
    "*/",
    "$$",
    " END ",
    " CASE ",
    " AS ",
    " BEGIN ",
    " IF ",
]
ODD += [" FOR ", " AT TIME ZONE 'x' ", " DATE '2020-01-01' ", " INTERVAL '1' DAY ", " UNION ALL ", " ASC NULLS LAST "]


def tree(token):
    described = (
        type(token).__name__,
        str(token.ttype),
        token.value,
        token.normalized,
        token.is_keyword,
        str(token.parent),
    )
    if not token.is_group:
        return described, token.is_whitespace
    return described, token.get_name(), token.get_alias(), token.get_parent_name(), list(map(tree, token.tokens))


def parsed(sql):
    return [(each.get_type(), tree(each)) for each in sqlparse.parse(sql)]


def damaged(sql):
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(sql) + 1)
        sql = sql[:at] + rng.choice(ODD) + sql[at + rng.choice([0, 0, 1, 6]) :]
    return sql


rng = random.Random(90210)
real = [path.read_text("latin-1")[:1500] for path in sorted(Path("tests/files").glob("*.sql"))]
texts = real + [statement(rng) + rng.choice(["", "\n" + statement(rng)]) for _ in range(40)]
texts += [damaged(rng.choice(texts)[:300]) for _ in range(300)]
texts += ["", " ", ";", "(" * 150 + "1" + ")" * 150, "SELECT " + "1," * 6000 + "1"]
results = {}
for n, sql in enumerate(texts):
    results[f"parse {n}"] = outcome(parsed, sql)
    results[f"split {n}"] = outcome(sqlparse.split, sql, strip_semicolon=n % 2)
    results[f"format {n}"] = outcome(sqlparse.format, sql, **OPTIONS[n % len(OPTIONS)])

# The lexer is extended as docs/source/extending.rst shows, after it has been used.
custom = lexer.Lexer.get_default_instance()
custom.clear()
custom.set_SQL_REGEX([*keywords.SQL_REGEX[:38], (r"ZORDER\s+BY\b", tokens.Keyword), *keywords.SQL_REGEX[38:]])
custom.add_keywords(keywords.KEYWORDS_COMMON)
custom.add_keywords({"REGION": tokens.Keyword})
results["extended"] = outcome(parsed, "select region, total from users zorder by id limit 3")
print(json.dumps(results))
