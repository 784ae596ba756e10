"""A file of finished runs, by which a long benchmark goes on after an interruption."""

import json


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def add(path, result):
    with path.open("a") as stream:
        print(json.dumps(result), file=stream)
    return result
