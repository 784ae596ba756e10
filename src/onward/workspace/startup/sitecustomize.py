"""Runs first in every Python that a command starts, when this folder is on PYTHONPATH.

The files here run on the project's interpreter, which may be old, so they use only its standard library.
"""

import importlib
import os
import sys


def _start() -> None:
    if "ONWARD_COPY" in os.environ:
        importlib.import_module("_onward_redirect").install(os.environ["ONWARD_ORIGINAL"], os.environ["ONWARD_COPY"])
    if "ONWARD_PROFILER" in os.environ:
        profiler = importlib.import_module("_onward_profile")
        profiler.install(os.environ["ONWARD_PROFILER"], os.environ["ONWARD_PROFILER_MODE"])
    if "ONWARD_RECORD" in os.environ:
        importlib.import_module("_onward_intercept").install(os.environ["ONWARD_RECORD"])

    # Give way to the sitecustomize that would have run without us.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


_start()
