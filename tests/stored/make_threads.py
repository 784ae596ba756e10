"""Packs a thread for each place where `MemoryMiddleware` can keep its records. The model is scripted.

From the folder of the release that is to write them:

PYTHONPATH=src:. python path/to/make_threads.py path/to/middleware-1.tar.xz
"""

import json
import os
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

from tests.agent.test_memory import pages
from tests.middleware.test_memory import ask, build, on
from tests.provider import Provider
from tests.summaries import faithful, with_summaries


def written(name, saver, **options):
    """The thread's summaries, and the text of each of its messages."""
    summaries = []

    def summarise(prompt):
        summaries.append(faithful(prompt))
        return summaries[-1]

    with closing(Provider(with_summaries([*pages(22), "Read."], summarise))) as provider:
        agent, memory = build(provider, checkpointer=saver, **options)
        state = agent.invoke(ask(), on(name), durability="exit")
    return {"summaries": summaries, "history": [each.text for each in memory.history(state)]}


def main(archive, folder):
    os.chdir(folder)
    os.environ["ONWARD_HOME"] = str(folder / "onward")
    with SqliteSaver.from_conn_string("checkpoints") as saver, SqliteStore.from_conn_string("store") as store:
        store.setup()
        ways = {"default": {}, "unevicted": {"evict": False}}
        ways |= {"store": {"store": store}, "store-unevicted": {"store": store, "evict": False}}
        Path("said.json").write_text(json.dumps({name: written(name, saver, **ways[name]) for name in ways}))
    databases = "onward/journal.sqlite", "checkpoints", "store"
    for name in databases:
        with closing(sqlite3.connect(name)) as database:
            database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    with tarfile.open(archive, "x:xz") as packed:
        for name in ("said.json", *databases):
            packed.add(name, filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
