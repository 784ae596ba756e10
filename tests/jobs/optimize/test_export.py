import csv
import io
import json

import pytest

from onward.formats.table import as_table
from tests.projects import cli, cli_in_process, optimize, solver

FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " \r\n=1", "＝1", "a;=1", 'a,"=1', "a\n=1", "\ufeff=1"]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("read_as", [",", ";", "\t"])
def test_no_text_begins_a_formula_whichever_separator_a_spreadsheet_assumes(separator, read_as):
    table = as_table(["first", "=second"], [{"first": each, "=second": each} for each in FORMULAS], separator)
    rows = list(csv.reader(io.StringIO(table), delimiter=read_as))
    assert len(table.splitlines()) == len(FORMULAS) + 1
    assert not [cell for row in rows for cell in row if cell.lstrip(" \ufeff").startswith(tuple("=+-@＝"))]


def test_a_run_is_exported_in_each_format(toy, tmp_path):
    report = optimize(toy, [solver(-5, hypothesis="=cmd|é\nmore")], param=["n=-2..-1"], experiments=2)

    first, second = csv.DictReader(io.StringIO(cli("export", cwd=toy).stdout))
    assert (first["value"], first["param.n"], first["hypothesis"]) == ("-5.0", "-2", "'=cmd|é more")
    assert (second["source"], second["parent"]) == ("sampler", "1")
    assert cli_in_process("export", report.run, "--out", tmp_path / "a.TSV").returncode == 0
    assert (tmp_path / "a.TSV").read_text().startswith("number\tverdict\tvalue\tparam.n\t")
    line = json.loads(cli_in_process("export", report.run, "--format", "jsonl").stdout.splitlines()[0])
    assert (line["hypothesis"], line["params"]) == ("=cmd|é\nmore", {"n": -2})
    assert cli_in_process("export", report.run, "--out", tmp_path / "a.xlsx").returncode == 2
    assert cli_in_process("export", report.run, "--out", tmp_path / "a.TSV").returncode == 0
    (tmp_path / "results.tsv").write_text("commit\tval_bpb\n")
    assert "no earlier export" in cli_in_process("export", report.run, "--out", tmp_path / "results.tsv").stderr
