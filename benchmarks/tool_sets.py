"""Two public sets of tools that check their arguments, run from their authors' own source."""

import importlib
import json
import pickle
import sys
import types
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path


def _import(root, name):
    """Without running the packages above it, which import their authors' model clients."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        package = sys.modules.setdefault(".".join(parts[:depth]), types.ModuleType(parts[depth - 1]))
        package.__path__ = [str(root.joinpath(*parts[:depth]))]
    return importlib.import_module(name)


class Airline:
    """From a checkout of tau-bench. Every task starts from the same database."""

    READ_ONLY = ("get_*", "search_*", "list_*")
    NOW = "2024-05-15T15:00:00"

    def __init__(self, root):
        tools = _import(root, "tau_bench.envs.airline.tools").ALL_TOOLS
        self._tools = {tool.get_info()["function"]["name"]: tool for tool in tools}
        self._data = _import(root, "tau_bench.envs.airline.data").load_data()
        self._pickled = pickle.dumps(self._data)

    def prepared(self, episode):
        return episode | {"at": self.NOW}

    @contextmanager
    def sandbox(self):
        data = self._data

        def run(tool, arguments):
            nonlocal data
            if data is self._data and not tool.startswith(("get_", "search_", "list_", "calculate", "think")):
                data = pickle.loads(self._pickled)
            return self._tools[tool].invoke(data, **arguments)

        yield run


class Bfcl:
    """The Berkeley Function Calling Leaderboard's multi-turn APIs, from the unpacked wheel of `bfcl-eval`.

    Each task has a state of its own. A first call, `START`, loads it in the sandbox, and is not counted.
    """

    READ_ONLY = ("get_*", "list_*", "search_*", "view_*", "display*", "*_get_*", "ls", "pwd", "cat")
    START = "start_task"
    _MODULES = (
        "GorillaFileSystem gorilla_file_system, MathAPI math_api, MessageAPI message_api, TwitterAPI posting_api, "
        "TicketAPI ticket_api, TradingBot trading_bot, TravelAPI travel_booking, VehicleControlAPI vehicle_control"
    )

    def __init__(self, root):
        self._root, self._modules = root, dict(each.split() for each in self._MODULES.split(", "))
        self.tasks = _records(root / "bfcl_eval/data/BFCL_v4_multi_turn_base.json")

    def described(self, api):
        """Its tools, with JSON Schema's names for types."""
        text = (self._root / f"bfcl_eval/data/multi_turn_func_doc/{self._modules[api]}.json").read_text()
        text = text.replace('"type": "dict"', '"type": "object"').replace('"type": "float"', '"type": "number"')
        tools = [json.loads(line) for line in text.splitlines() if line.strip()]
        return [
            {"name": each["name"], "description": each["description"].rpartition("Tool description: ")[2]}
            | {"parameters": each["parameters"]}
            for each in tools
        ]

    def start(self, number):
        """A function that makes calls in that task's world. It returns the reply, and whether that is an error."""
        task, methods = self.tasks[number], {}
        for api in task["involved_classes"]:
            module = _import(
                self._root, f"bfcl_eval.eval_checker.multi_turn_eval.func_source_code.{self._modules[api]}"
            )
            instance = getattr(module, api)()
            if hasattr(instance, "_load_scenario"):
                instance._load_scenario(deepcopy(task["initial_config"].get(api, {})))
            methods |= {each["name"]: getattr(instance, each["name"]) for each in self.described(api)}

        def run(tool, arguments):
            if tool not in methods:
                return f"There is no tool {tool}.", True
            try:
                reply = methods[tool](**deepcopy(arguments))
            except Exception as error:
                return f"{type(error).__name__}: {error}", True
            first = reply[0] if isinstance(reply, list) and reply else reply
            if isinstance(first, dict) and first.get("error"):
                return str(first["error"]), True
            return json.dumps(reply, default=str), False

        return run

    def prepared(self, episode):
        start = {"tool": self.START, "args": {"task": episode["task_id"]}, "result": "Started."}
        return episode | {"calls": [start, *episode["calls"]]}

    @contextmanager
    def sandbox(self):
        worlds = []

        def run(tool, arguments):
            if tool == self.START:
                return worlds.append(self.start(arguments["task"]))
            reply, failed = worlds[-1](tool, arguments)
            if failed:
                raise ValueError(reply)
            return reply

        yield run


def _records(path: Path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
