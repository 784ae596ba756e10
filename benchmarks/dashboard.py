"""How long Chromium takes to open a 5,000-step run, beside a 50-step one. The model is scripted.

python -m benchmarks.dashboard
"""

import os
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import median

import onward
from onward.testing import ScriptedModel
from tests.agent.test_memory import TASK, page, pages
from tests.projects import TOY, solver, write
from tests.summaries import faithful
from tests.ui.browsing import chromium, serving


def agent(steps):
    model = ScriptedModel([*pages(steps - 1), "Done."])
    summariser = ScriptedModel(lambda request: faithful(request.messages[0].text))
    return onward.Agent(model, [page], summary_model=summariser, context_tokens=8000, max_steps=steps).run(TASK).run


def optimize(steps):
    toy = write(Path(f"toy {steps}"), TOY)
    model = ScriptedModel([solver(100 - n / 100 if n % 50 == 0 else 200 + n) for n in range(1, steps + 1)])
    settings = {"run": "sed -n 's/^COST = /cost: /p' solver.py", "metric": "cost", "minimize": True, "plateau": 0}
    return onward.optimize(toy, model=model, edit="solver.py", experiments=steps, self_check=False, **settings).run


def seconds(browser, url):
    """In a new context, so that nothing is cached."""
    with browser.new_context() as context:
        tab = context.new_page()
        tab.wait_for_timeout(700)  # Until the last tab's process has ended, and this one's has started.
        started = time.perf_counter()
        assert tab.goto(url).ok
        tab.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["ONWARD_HOME"] = f"{folder}/home"
        runs = {job.__name__: (job(50), job(5000)) for job in (agent, optimize)}
        with serving() as url, chromium() as browser:
            seconds(browser, url)
            for name, pair in runs.items():
                short, long = ([seconds(browser, f"{url}runs/{run}") for _ in range(7)] for run in pair)
                ratio = median(long) / median(short)
                print(f"{name}: {median(long):.2f} s (at worst {max(long):.2f}), {ratio:.1f} times a 50-step run's")
