"""One run's experiments and evaluations."""

import json
import time
from dataclasses import asdict, fields, replace
from sqlite3 import Row
from typing import Any

from onward.formats.secrets import redact, redact_all
from onward.journal.database import Database
from onward.journal.records import (
    CallTimes,
    Details,
    Estimate,
    Evaluation,
    Experiment,
    OutputComparison,
    Profile,
    ProfiledCall,
    ProfiledFunction,
    ProfiledLine,
    Proposal,
    Replay,
    TwinRun,
)
from onward.search.query import match_any

_COUNTED = "run_id = ? AND NOT set_aside"
_COLUMNS = [field.name for field in fields(Experiment)]
_SELECT = f"SELECT {', '.join(f'experiments.{name}' for name in _COLUMNS)}"
_PROSE = ("hypothesis", "reason", "notes", "patch")
_AS_JSON = ("targets", "params", "ranges", "combines", "gains", "estimate")


class Ledger:
    """Reads and writes one run's experiments, proposals and evaluations."""

    def __init__(self, database: Database, run_id: str) -> None:
        self._db = database
        self._run = run_id

    def add_experiment(self, experiment: Experiment) -> None:
        self._db.insert("experiments", run_id=self._run, finished_at=time.time(), **_columns(experiment))

    def revise(self, experiment: Experiment) -> None:
        """An inconclusive experiment has been measured further."""
        columns = _columns(experiment)
        self._db.rows(
            "UPDATE experiments SET verdict = ?, reason = ?, value = ?, gains = ?, estimate = ? "
            "WHERE run_id = ? AND number = ?",
            *(columns[name] for name in ("verdict", "reason", "value", "gains", "estimate")),
            *(self._run, experiment.number),
        )

    def put_proposal(self, proposal: Proposal) -> None:
        sql = "INSERT OR REPLACE INTO proposals VALUES (?, ?, ?)"
        self._db.rows(
            sql, self._run, proposal.number, json.dumps(asdict(replace(proposal, draft=_masked(proposal.draft))))
        )

    def proposals(self) -> list[Proposal]:
        rows = self._db.rows("SELECT content FROM proposals WHERE run_id = ? ORDER BY number", self._run)
        stored = (json.loads(row["content"]) for row in rows)
        return [Proposal(**each | {"draft": _restored(each["draft"])}) for each in stored]

    def settle(self, proposal: int, experiment: Experiment) -> None:
        """The proposal becomes this experiment, with the evaluations whose labels begin with its number."""
        with self._db.transaction():
            self.add_experiment(experiment)
            self._db.rows("DELETE FROM proposals WHERE run_id = ? AND number = ?", self._run, proposal)
            self._db.rows(
                f"UPDATE evaluations SET experiment = ? WHERE {_COUNTED} AND label > ? AND label < ?",
                *(experiment.number, self._run, f"{proposal}/", f"{proposal}0"),  # 0 is the character after /.
            )

    def file_under(self, experiment: int, label: str, tree: str) -> None:
        """The tree's evaluations whose labels begin with `label` become that experiment's."""
        self._db.rows(
            f"UPDATE evaluations SET experiment = ? WHERE {_COUNTED} AND tree = ? AND instr(label, ?) = 1",
            *(experiment, self._run, tree, label),
        )

    def experiments(self) -> list[Experiment]:
        rows = self._db.rows(f"{_SELECT} FROM experiments WHERE run_id = ? ORDER BY number", self._run)
        return [_experiment(row) for row in rows]

    def search(self, text: str, limit: int) -> list[Experiment]:
        """The experiments that best match any text."""
        if (query := match_any(text)) is None:
            return []
        rows = self._db.rows(
            f"{_SELECT} FROM experiments_text JOIN experiments ON id = experiments_text.rowid "
            "WHERE experiments_text MATCH ? AND run_id = ? ORDER BY rank LIMIT ?",
            query,
            self._run,
            limit,
        )
        return [_experiment(row) for row in rows]

    def add_evaluation(self, label: str, experiment: int | None, evaluation: Evaluation) -> None:
        columns = _stored(evaluation) | {"label": label, "experiment": experiment, "finished_at": time.time()}
        self._db.insert("evaluations", run_id=self._run, **columns)

    def labelled_evaluations(self) -> dict[str, Evaluation]:
        rows = self._db.rows(f"SELECT * FROM evaluations WHERE {_COUNTED} ORDER BY id", self._run)
        return {row["label"]: _evaluation(row) for row in rows}

    def set_aside(self, label: str) -> None:
        """Free a label for another try. The evaluation stays on record, and its cost still counts."""
        self._db.rows(
            f"UPDATE evaluations SET set_aside = 1 WHERE {_COUNTED} AND label = ?",
            self._run,
            label,
        )

    def evaluation(self, label: str) -> Evaluation | None:
        row = self._db.row(f"SELECT * FROM evaluations WHERE {_COUNTED} AND label = ?", self._run, label)
        return None if row is None else _evaluation(row)

    def evaluations(self, experiment: int) -> list[Evaluation]:
        rows = self._db.rows(
            f"SELECT * FROM evaluations WHERE {_COUNTED} AND experiment = ? ORDER BY id", self._run, experiment
        )
        return [_evaluation(row) for row in rows]

    def log(self, experiment: Experiment) -> str:
        """What tells the most about an experiment: the log of its failure, or else of its first evaluation."""
        own = [each for each in self.evaluations(experiment.number) if each.tree == experiment.tree]
        telling = [each for each in reversed(own) if each.failure and each.command != "profile"] + own
        return telling[0].log if telling else ""

    def count_evaluations(self) -> int:
        """How often the user's `--run` command was executed."""
        return int(
            self._db.value(
                "SELECT count(*) FROM evaluations WHERE run_id = ? AND command IN ('run', 'profile')", self._run
            )
        )

    def cost_usd(self) -> float:
        """What the evaluations themselves reported spending."""
        return float(self._db.value("SELECT total(cost_usd) FROM evaluations WHERE run_id = ?", self._run))


def _masked(experiment: Experiment) -> Experiment:
    texts: dict[str, Any] = {name: redact(getattr(experiment, name)) for name in _PROSE}
    return replace(experiment, **texts)


def _columns(experiment: Experiment) -> dict[str, Any]:
    columns = asdict(_masked(experiment))
    return columns | {name: json.dumps(columns[name]) for name in _AS_JSON}


def _stored(evaluation: Evaluation) -> dict[str, Any]:
    return asdict(evaluation) | {
        "failure": evaluation.failure and redact(evaluation.failure),
        "metrics": json.dumps(evaluation.metrics),
        "details": json.dumps(redact_all(_without_defaults(evaluation.details))),
        "log": redact(evaluation.log),
    }


def _experiment(row: Row) -> Experiment:
    columns = dict(zip(_COLUMNS, row, strict=True))
    decoded = json.loads(f"[{','.join(columns[name] for name in _AS_JSON)}]")  # One call is four times as quick.
    return _restored(columns | dict(zip(_AS_JSON, decoded, strict=True)))


def _restored(values: dict[str, Any]) -> Experiment:
    values.update({name: tuple(values.get(name, ())) for name in ("targets", "combines", "gains")})
    values.update(
        promising=bool(values["promising"]), estimate=values.get("estimate") and Estimate(**values["estimate"])
    )
    return Experiment(**values)


def _evaluation(row: Row) -> Evaluation:
    columns = {field.name: row[field.name] for field in fields(Evaluation)}
    columns.update(metrics=json.loads(row["metrics"]), details=_details(json.loads(row["details"])))
    return Evaluation(**columns)


def _details(stored: dict[str, Any]) -> Details:
    if "build" in stored:
        stored["build"] = _details(stored["build"])
    if "outputs" in stored:
        stored["outputs"] = OutputComparison(**stored["outputs"])
    if "twin" in stored:
        stored["twin"] = TwinRun(**stored["twin"])
    if replay := stored.get("replay"):
        stored["replay"] = Replay(**replay | {"times": [CallTimes(**each) for each in replay["times"]]})
    if "profiles" in stored:
        stored["profiles"] = [
            Profile(**each | {"functions": list(map(_profiled, each["functions"]))}) for each in stored["profiles"]
        ]
    stored.pop("hot", None)  # The short profiles of format 6 are made anew.
    return Details(**stored)


def _profiled(stored: dict[str, Any]) -> ProfiledFunction:
    parts: dict[str, Any] = {"lines": ProfiledLine, "callers": ProfiledCall, "callees": ProfiledCall}
    lists: dict[str, Any] = {name: [kind(**each) for each in stored[name]] for name, kind in parts.items()}
    return ProfiledFunction(**stored | lists)


def _without_defaults(details: Details) -> dict[str, Any]:
    stored = asdict(details) | {"build": details.build and _without_defaults(details.build)}
    return {name: value for name, value in stored.items() if value != getattr(Details, name)}
