"""Formats and parses queries such as an application's log would hold."""

import hashlib
import os
import random
import time

import sqlparse

WORDS = "id name total price created_at status region user_id amount email score kind note qty rank_no".split()
TABLES = "users orders items payments events accounts shop.products audit_log".split()


def column(rng):
    name = rng.choice(WORDS) + rng.choice(["", "", "", f"_{rng.randrange(50)}"])
    return rng.choice([name, name, f"{rng.choice('abt')}.{name}", f'"{name.title()}"'])


def literal(rng):
    text = f"'{rng.choice(WORDS)} {rng.randrange(999)}'"
    return rng.choice([str(rng.randrange(9999)), f"{rng.random() * 100:.2f}", text, "NULL", "%s", ":value"])


def expression(rng, depth=2):
    if depth == 0 or rng.random() < 0.5:
        return rng.choice([column, column, literal])(rng)
    a, b = expression(rng, depth - 1), expression(rng, depth - 1)
    function = rng.choice(["sum", "MAX", "lower", "round"])
    case = f"CASE WHEN {condition(rng, 0)} THEN {a} ELSE {b} END"
    window = f"row_number() OVER (PARTITION BY {column(rng)} ORDER BY {column(rng)})"
    return rng.choice([f"{a} + {b}", f"({a} * {b})", f"{function}({a})", f"coalesce({a}, {b})", case, window])


def condition(rng, depth=2):
    if depth and rng.random() < 0.6:
        return f"{condition(rng, depth - 1)} {rng.choice(['AND', 'and', 'OR'])} {condition(rng, depth - 1)}"
    listed = ", ".join(literal(rng) for _ in range(rng.randint(2, 5)))
    tests = [f"= {literal(rng)}", f"> {column(rng)}", "IS NOT NULL", f"IN ({listed})", "BETWEEN 1 AND 9", "LIKE 'a%'"]
    return f"{column(rng)} {rng.choice(tests)}"


def select(rng, depth=1):
    columns = ", ".join(expression(rng) + rng.choice(["", f" AS c{n}"]) for n in range(rng.randint(1, 6)))
    source = f"({select(rng, depth - 1)})" if depth and rng.random() < 0.25 else rng.choice(TABLES)
    optional = [
        f"{rng.choice(['JOIN', 'LEFT JOIN'])} {rng.choice(TABLES)} b ON a.id = b.{rng.choice(WORDS)}",
        f"WHERE {condition(rng)}",
        f"GROUP BY {column(rng)}, {column(rng)}",
        f"ORDER BY {column(rng)} DESC",
        f"LIMIT {rng.randrange(1, 100)}",
    ]
    parts = [f"SELECT {columns}", f"FROM {source} a", *(part for part in optional if rng.random() < 0.55)]
    return rng.choice([" ", "\n", "\n  "]).join(parts)


def statement(rng):
    table, names = rng.choice(TABLES), rng.sample(WORDS, 4)
    rows = ", ".join(f"({', '.join(literal(rng) for _ in names)})" for _ in range(rng.randint(1, 4)))
    types = ", ".join(f"{name} {rng.choice(['integer NOT NULL', 'varchar(80)', 'numeric(9, 2)'])}" for name in names)
    kinds = [
        *(select(rng) for _ in range(4)),
        f"WITH recent AS ({select(rng, 0)}) {select(rng, 0)}",
        f"INSERT INTO {table} ({', '.join(names)}) VALUES {rows}",
        f"update {table} set {names[0]} = {expression(rng)} where {condition(rng)}",
        f"DELETE FROM {table} WHERE {condition(rng)}",
        f"CREATE TABLE {table} ({types})",
    ]
    return rng.choice(["", "", "", f"-- about {names[0]}\n", f"/* {names[1]} */ "]) + rng.choice(kinds) + ";"


if __name__ == "__main__":
    rng, queries = random.Random(int(os.environ.get("ONWARD_SEED", 0))), []
    while sum(map(len, queries)) < 16_000:
        queries.append(statement(rng))
    started = time.perf_counter()
    formatted = [sqlparse.format(query, reindent=True, keyword_case="upper") for query in queries[::2]]
    parsed = [sqlparse.parse(query)[0] for query in queries[1::2]]
    print(f"METRIC seconds={time.perf_counter() - started:.6f}")
    shapes = [[(type(token).__name__, str(token)) for token in each.tokens] for each in parsed]
    print("checksum", hashlib.sha256(repr((formatted, shapes)).encode()).hexdigest()[:16])
