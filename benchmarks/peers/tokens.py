"""Tokens and dollars for the same 200 scripted changes to the aggregation: six real gains, and variants of them."""

from contextlib import closing

from benchmarks.peers.arena import RIVALS, Task, dollars, tokens
from benchmarks.peers.script import Script
from tests.provider import Provider

GOAL = "Make report() faster, with the same results."
MARKS = (40, 200)
REWRITES = {
    "duplicate_ids(orders)": """    counts = {}
    for ROW in orders:
        counts[ROW["id"]] = counts.get(ROW["id"], 0) + 1
    return sorted(key for key, count in counts.items() if count > 1)""",
    "revenue_by(orders, field)": """    totals = {}
    for ROW in orders:
        totals[ROW[field]] = totals.get(ROW[field], 0) + ROW["quantity"] * ROW["cents"]
    return totals""",
    "median_order_by_region(orders)": """    amounts = {}
    for ROW in orders:
        amounts.setdefault(ROW["region"], []).append(ROW["quantity"] * ROW["cents"])
    return {region: sorted(values)[len(values) // 2] for region, values in amounts.items()}""",
    "weekly_units(orders)": """    daily = {}
    for ROW in orders:
        daily[ROW["day"]] = daily.get(ROW["day"], 0) + ROW["quantity"]
    return {day: sum(daily.get(day - back, 0) for back in range(7)) for day in daily}""",
    "repeat_buyers(orders)": """    times = {}
    for ROW in orders:
        key = (ROW["product"], ROW["customer"])
        times[key] = times.get(key, 0) + 1
    counts = {product: 0 for product, _ in times}
    for (product, _), count in times.items():
        counts[product] += count > 1
    return counts""",
    "distinct(orders, field)": """    return sorted({ROW[field] for ROW in orders})""",
}


def change(number):
    signature, body = list(REWRITES.items())[(number - 1) % len(REWRITES)]
    name = signature.partition("(")[0]
    return (
        f"Compute {name} in one pass over the orders, variant {number}",
        name,
        f"def {signature}:\n{body.replace('ROW', f'row{number}')}",
    )


def totals_at_marks(arena, contender, **options):
    """Before the reply to the next proposal, the server has counted just so many."""
    root, found = arena.copy("aggregation"), {}
    # A tenth of the orders keeps it quick, and changes no prompt but for this figure.
    (root / "bench.py").write_text((root / "bench.py").read_text().replace("10_000", "1_000"))
    script = Script(contender, "aggregate.py", change, reads_every=10, code=(root / "aggregate.py").read_text())
    with closing(Provider(script)) as server:
        script.on_proposal = lambda done: found.setdefault(done, server.totals.copy())
        if contender == "Onward":
            arena.onward(root, server, goal=GOAL, experiments=max(MARKS), plateau=0)
        else:
            arena.rival(contender, Task(root, "aggregate.py", GOAL), server, max(MARKS), **options)
        assert script.proposals == max(MARKS), script.proposals
    return {MARKS[0]: found[MARKS[0]], MARKS[1]: server.totals}


def measure(arena):
    totals = {each: totals_at_marks(arena, each) for each in ["Onward", *RIVALS]}
    diffs = totals_at_marks(arena, "Stateless loop", diffs=True)

    def in_words(its, mark):
        times = tokens(its[mark]) / tokens(totals["Onward"][mark])
        return f"{tokens(its[mark]) / 1000:,.0f}k" + ("" if its is totals["Onward"] else f" ({times:.1f}×)")

    rows = {
        f"Tokens for {mark} experiments": {name: in_words(its, mark) for name, its in totals.items()} for mark in MARKS
    }
    rows["The same two, if attempts are shown as diffs"] = {
        "Stateless loop": ", ".join(in_words(diffs, each) for each in MARKS)
    }
    for mark in MARKS:
        cents = {name: f"{100 * dollars(its[mark]) / mark:.2f}" for name, its in totals.items()}
        rows[f"Cents for an experiment at cached prices, over {mark}"] = cents
    return rows
