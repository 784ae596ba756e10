"""Whether SmolLM2-135M learns a teacher's summaries of recorded runs, and how much of their evidence it keeps.

The teacher is scripted: it notes each step's tool and the first identifiers that it has not noted yet.

python -m benchmarks.train_summariser TRAJECTORIES FOLDER
"""

import argparse
import os
import re
from pathlib import Path

import onward
from onward.testing import ScriptedModel

SETTINGS = {"context_tokens": 1500, "steps": 24, "batch": 2, "examples": 16, "layers": 8, "learning_rate": 2e-3}
IDENTIFIER = re.compile(r"\b[A-Z\d]{6}\b|\b[a-z_]+_\d+\b|\b\d{4}-\d\d-\d\d\b|\b\w+\.py\b|\b\w+Error\b")
MOST_LINES, MOST_IDENTIFIERS = 4, 3


def teach(request):
    before, _, steps = request.messages[-1].text.partition("<steps>")
    lines, noted = re.findall(r"^- .*\[step \d+\]$", before, re.MULTILINE), before
    for number, text in re.findall(r"\[step (\d+)\]\n(.*?)(?=\n\n\[step |</steps>)", steps, re.DOTALL):
        new = [each for each in dict.fromkeys(IDENTIFIER.findall(text)) if each not in noted][:MOST_IDENTIFIERS]
        tool = re.search(r"^Call: (\w+)", text, re.MULTILINE)
        if new or tool:
            lines.append(f"- {tool[1] if tool else 'said'}: {', '.join(new) or 'nothing new'} [step {number}]")
            noted += " ".join(new)
    return "\n".join(["Evidence:", *lines[-MOST_LINES:], "Gaps: the task is not done.", "Next: go on."])


def main(trajectories, folder):
    os.environ["ONWARD_HOME"] = str(folder.resolve())
    training = onward.train("summarizer", data=trajectories, out=folder / "out", model=ScriptedModel(teach), **SETTINGS)
    for name in ("loss", "accepted", "evidence"):
        print(f"| {name} | {training.before[name]:.2f} | {training.after[name]:.2f} |")
    print(f"{training.change}, in {training.seconds / 60:.0f} minutes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trajectories", type=Path)
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))
