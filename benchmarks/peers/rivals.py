"""Drives a rival, in the interpreter that has it. The current folder has the order, and gets the result.

OpenEvolve and GEPA keep their defaults, and get what their quick starts ask for: the goal, a score where higher is
better, and the error of a failed candidate.
"""

import difflib
import json
import re
import runpy
import sys
from pathlib import Path

from openai import BadRequestError, OpenAI

EVALUATOR = Path(__file__).with_name("evaluator.py")
ORDER = json.loads(Path("order.json").read_text())
CODE = Path(ORDER["root"], ORDER["program"]).read_text()
PATIENCE = 3600


def ask(prompt):
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    client = OpenAI(base_url=ORDER["url"], api_key="none", timeout=PATIENCE, max_retries=0)
    return client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content


def ask_about(history, request):
    """When the model's window is full, the oldest attempt goes."""
    while True:
        try:
            return ask("\n\n".join([*history, request]))
        except BadRequestError:
            del history[1]


def stateless():
    """Each prompt has the goal, every attempt so far once with its result, and nothing else."""
    evaluate = runpy.run_path(EVALUATOR)["evaluate_code"]
    best, result, keeps = CODE, evaluate(CODE), 0
    history = [f"{ORDER['goal']}\n\nThe original, with {json.dumps(result)}:\n```python\n{CODE}```"]
    for number in range(1, ORDER["proposals"] + 1):
        current = f"The best so far:\n```python\n{best}```\n" if ORDER.get("diffs") else ""
        reply = ask_about(history, f"{current}Reply with a better version of the whole file, in one block.")
        code = next(iter(re.findall(r"```\w*\n(.*?)(?:```|\Z)", reply, re.DOTALL)), reply)
        its = evaluate(code)
        diff = "".join(difflib.unified_diff(best.splitlines(True), code.splitlines(True), n=1))
        history.append(f"Attempt {number}, with {json.dumps(its)}:\n```\n{diff if ORDER.get('diffs') else code}```")
        if its["combined_score"] > result["combined_score"]:
            best, result, keeps = code, its, keeps + 1
    return {"score": result["combined_score"], "keeps": keeps}


def openevolve():
    from openevolve import run_evolution
    from openevolve.config import Config

    llm = {"api_base": ORDER["url"], "api_key": "none", "models": [{"name": "gpt-4o"}], "timeout": PATIENCE}
    config = {"llm": llm, "prompt": {"system_message": ORDER["goal"]}, "evaluator": {"cascade_evaluation": False}}
    Path("initial_program.py").write_text(f"# EVOLVE-BLOCK-START\n{CODE}# EVOLVE-BLOCK-END\n")
    config = Config.from_dict(config | ORDER.get("config", {}))
    result = run_evolution("initial_program.py", EVALUATOR, config, ORDER["proposals"], "out", cleanup=False)
    log = "".join(each.read_text() for each in Path("out/logs").iterdir())
    return {"score": result.best_score, "keeps": len(re.findall(r"New best program \S+ replaces", log))}


def gepa():
    from gepa.optimize_anything import EngineConfig, GEPAConfig, ReflectionConfig, optimize_anything

    evaluate = runpy.run_path(EVALUATOR)["evaluate_code"]

    def evaluator(candidate):
        result = evaluate(candidate)
        return result.pop("combined_score"), result

    engine = EngineConfig(max_candidate_proposals=ORDER["proposals"])
    config = GEPAConfig(engine=engine, reflection=ReflectionConfig(reflection_lm=ask))
    result = optimize_anything(CODE, evaluator=evaluator, objective=ORDER["goal"], config=config)
    scores = result.val_aggregate_scores
    return {"score": max(scores), "keeps": sum(score > max(scores[:at]) for at, score in enumerate(scores) if at)}


if __name__ == "__main__":
    found = {"Stateless loop": stateless, "OpenEvolve": openevolve, "GEPA": gepa}[sys.argv[1]]()
    Path("result.jsonl").write_text(json.dumps(found) + "\n")
