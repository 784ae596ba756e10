import json

import pytest

from onward import Rulebook
from onward.errors import UsageError
from tests.projects import cli, cli_in_process
from tests.rules.episodes import TICKET_METHOD, declare, limited, renamed, saved, sentences
from tests.rules.test_governance import defaulted
from tests.rules.test_learning import KINDS

RENAME = "In search, `q` is renamed to `query`."


def as_messages(episode):
    messages = [{"role": "user", "content": "Go."}]
    for call in episode["calls"]:
        function = {"name": call["tool"], "arguments": json.dumps(call["args"])}
        messages.append({"role": "assistant", "content": None, "tool_calls": [{"id": "same", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "same", "content": call.get("error") or call["result"]})
    return {"messages": messages}


def test_every_rule_comes_back_from_yaml_as_it_was(book, tmp_path):
    declare(book, tmp_path, TICKET_METHOD, probe_every=5)
    book.learn([episode for recorded in (*KINDS.values(), defaulted("ask", "x", "no")) for episode in recorded])
    text = book.export()
    assert f"# {RENAME}\n- kind: rename_argument" in text
    (tmp_path / "saved.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    with Rulebook("copy") as copy:
        copy.import_file(tmp_path / "saved.yaml")
        assert (copy.export(), len(copy.rules()), copy.version) == (text, len(KINDS) + 2, 1)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("rules:\n- kind: python\n  tool: a\n", "line 2"),
        ("rules:\n- kind: range\n  tool: a\n  argument: n\n  atmost: 3\n", "line 5: atmost: there is no such key"),
        ("rules: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("a: &a [1]\nrules: *a\n", "aliases are not read"),
        ("format: 3\nrules: []\n", "Upgrade Onward"),
        ("policy: {error_pattern: '('}\nrules: []\n", "no regular expression"),
        ("", "is no rulebook"),
    ],
)
def test_a_bad_file_names_its_fault_and_changes_nothing(book, tmp_path, text, problem):
    book.learn(renamed())
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UsageError, match=problem):
        book.import_file(tmp_path / "bad.yaml")
    assert (sentences(book), book.version) == ([RENAME], 1)


@pytest.mark.parametrize(
    "save",
    [
        lambda records: "\n".join(map(json.dumps, records)).encode(),
        lambda records: "\r\n\r\n".join(map(json.dumps, records)).encode("utf-8-sig"),
        lambda records: "\n".join(map(json.dumps, records)).encode("utf-16"),
        lambda records: json.dumps(records, indent=2).encode(),
        lambda records: ("\n".join(map(json.dumps, records)) + '\n{"messages": [').encode(),
    ],
)
def test_messages_read_like_calls_however_they_were_saved(book, tmp_path, save):
    (tmp_path / "log.jsonl").write_bytes(save([as_messages(each) for each in renamed()]))
    learned = book.learn(tmp_path / "log.jsonl")
    assert (learned.calls, learned.errors, sentences(book)) == (12, 6, [RENAME])


def test_a_team_learns_reviews_and_undoes_from_the_command_line(tmp_path):
    log = saved(tmp_path / "log.jsonl", [*renamed(), *limited(), *defaulted("remove", "force", True)])

    def rules(*arguments):
        done = cli_in_process("rules", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    assert "onward rules approve shop RULE" in rules("learn", "shop", "--from", log)
    tested = rules("test", "shop", "--from", log, "--json")
    assert [tested[key] for key in ("errors", "caught", "good", "blocked")] == [18, 12, 18, 0]
    (pending,) = [each["id"] for each in rules("list", "shop", "--json") if each["status"] == "pending"]
    rules("approve", "shop", pending)
    assert "Caught 18 of 18 errors: 18 by rules" in rules("test", "shop", "--from", log)
    rules("export", "shop", "--out", tmp_path / "shop.yaml")
    assert "rolled back" in rules("rollback", "shop")
    assert [event["status"] for event in rules("show", "shop", pending, "--json")["history"]] == [
        "pending",
        "active",
        "rolled back",
    ]
    assert "rejected" in rules("reject", "shop", pending)
    assert "Score:" in rules("show", "shop", pending)
    assert rules("import", "copy", tmp_path / "shop.yaml").count("active") == 2
    rules("delete", "shop")
    assert [each["name"] for each in rules("list", "--json")] == ["copy"]


def test_the_users_pattern_marks_errors(tmp_path):
    text = "".join(json.dumps(as_messages(each)) + "\n" for each in renamed()).replace("Error:", "Oops,")
    (tmp_path / "log.jsonl").write_text(text)
    assert RENAME in cli("rules", "learn", "a", "--from", tmp_path / "log.jsonl", "--error-pattern", "^Oops").stdout


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["list", "typo"], "There is no rulebook 'typo'"),
        (["learn", "a", "--from", "missing.jsonl"], "Cannot read missing.jsonl"),
        (["learn", "a", "--from", "notes.txt"], "There are no tool calls in notes.txt"),
        (["import", "a/b", "notes.txt"], "cannot name a rulebook"),
    ],
)
def test_wrong_usage_is_one_sentence_and_leaves_no_rulebook(tmp_path, arguments, problem):
    (tmp_path / "notes.txt").write_text("Hello.\n")
    done = cli_in_process("rules", *arguments, cwd=tmp_path)
    assert (done.returncode, problem in done.stderr, done.stderr.count("\n")) == (2, True, 1)
    assert cli_in_process("rules", "list", "--json").stdout == "[]\n"
