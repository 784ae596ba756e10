"""300 experiments through the real OpenAI and Anthropic clients, counted by a loopback server.

The model is scripted, so this measures cost and validity, never the quality of ideas.

python -m benchmarks.flat_cost
"""

import os
import random
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import onward
from onward.testing import call
from tests.projects import SETTINGS, TOY, solver, write
from tests.provider import Provider

EXPERIMENTS = 300
WORDS = "cache hoist unroll inline batch sort merge table loop branch vector buffer".split()


@dataclass
class Figures:
    request_growth: float
    """The largest request of the last 50 experiments over the largest of experiments 20 to 70."""
    largest_bytes: int
    journal_tokens: tuple
    server_tokens: tuple
    cached_share: float
    disk_growth: float
    """Bytes added by experiments 201 to 300 over those added by experiments 101 to 200."""
    bytes_per_experiment: int
    violations: list


def database_bytes(path):
    """Without the write-ahead log, which is reused."""
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


def disk_bytes(home):
    return database_bytes(home / "journal.sqlite") + sum(
        path.stat().st_size for path in (home / "runs").rglob("*") if path.is_file()
    )


def measure(client, folder):
    home = folder / "onward"
    os.environ["ONWARD_HOME"] = str(home)
    chance, numbers, disk = random.Random(0), [], {}

    def script(body):
        """Every third experiment is preceded by a read and a search, and every ninth by a command too. Each notes a
        fact, so that the room for facts is full by the 30th. There are keeps, losses, crashes and repeats.
        """
        number = len(disk) + 1
        numbers.append(number)
        if number % 3 == 0 and numbers.count(number) == 1:
            command = [call("shell", command=f"echo {number} | tee scratch.txt; cat solver.py")] * (number % 9 == 0)
            return [call("read_file", path="bench.py"), call("history", query=chance.choice(WORDS)), *command]
        disk[number] = disk_bytes(home) if number % 100 == 0 else None
        words = {"hypothesis": " ".join(chance.choices(WORDS, k=12)), "notes": " ".join(chance.choices(WORDS, k=40))}
        words["learned"] = [" ".join(chance.choices(WORDS, k=40))]
        if number % 10 == 0:
            return solver(100 - number / 10, **words)
        if number % 7 == 0:
            return solver(number, "raise ValueError('no good')\n", **words)
        return solver(999 if number % 11 == 0 else 100 + number, **words)

    provider = Provider(script)
    with closing(provider):
        report = onward.optimize(
            write(folder / "toy", TOY), experiments=EXPERIMENTS, **SETTINGS | provider.flags(client)
        )

    def largest(first, last):
        return max(size for number, size in zip(numbers, provider.sizes, strict=True) if first <= number <= last)

    usage, totals = report.usage, provider.totals
    return Figures(
        request_growth=largest(EXPERIMENTS - 49, EXPERIMENTS) / largest(20, 70),
        largest_bytes=max(provider.sizes),
        journal_tokens=(usage.input_tokens, usage.cache_read_tokens, usage.output_tokens),
        server_tokens=(totals["input"], totals["read"], totals["output"]),
        cached_share=totals["read"] / totals["input"],
        disk_growth=(disk[300] - disk[200]) / (disk[200] - disk[100]),
        bytes_per_experiment=(disk[300] - disk[100]) // 200,
        violations=provider.violations,
    )


if __name__ == "__main__":
    for client in ("openai", "anthropic"):
        with tempfile.TemporaryDirectory() as folder:
            print(client, measure(client, Path(folder)), flush=True)
