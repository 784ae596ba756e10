"""Whether GRPO on segments teaches SmolLM2-135M to look things up.

HotpotQA's own questions are beyond this policy: its rollouts all score 0, and teach nothing. So each question here
describes one of HotpotQA's articles, in the words of its first sentence, and asks for its title. FOLDER keeps the
journal and the adapter, so the same command goes on after an interruption.

python -m benchmarks.train_researcher HOTPOTQA FOLDER [--steps 3]
"""

import argparse
import os
import re
from pathlib import Path

import onward
from benchmarks.results import read
from onward.journal.runs import Journal

SETTINGS = {"batch": 2, "group": 4, "examples": 24, "layers": 8, "learning_rate": 5e-4}
SEGMENTS = {"rollout_steps": 3, "summary_every": 1, "summary_model": "none"}
DEFINITION = re.compile(r" ((?:is|was) (?:an?|the) .{40,120})\.$")


def lookups(path):
    articles = {title: sentences[0] for row in read(path) for title, sentences in row["context"]}
    for title, sentence in articles.items():
        if "(" not in title and (found := DEFINITION.search(sentence)):
            yield {"question": f"Who or what {found[1]}?", "answer": title, "context": f"{title}: {sentence}"}


def main(hotpotqa, folder, steps):
    os.environ["ONWARD_HOME"] = str(folder.resolve())
    with Journal() as journal:
        earlier = [run.id for run in journal.runs() if run.job == "train"]
    if earlier:
        training = onward.resume(earlier[0], steps=steps)
    else:
        rows = list(lookups(hotpotqa))
        training = onward.train("researcher", data=rows, out=folder / "adapter", steps=steps, **SETTINGS | SEGMENTS)
    print("| | Before | After |\n|---|---|---|")
    for name, before in training.before.items():
        print(f"| {name} | {before:.2f} | {training.after[name]:.2f} |")
    print("The reward changed by {value:+.2f} ({low:+.2f} to {high:+.2f}).".format(**vars(training.change)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hotpotqa", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=3)
    main(**vars(parser.parse_args()))
