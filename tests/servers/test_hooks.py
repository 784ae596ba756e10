import json
import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest
import yaml

from onward import Rulebook
from onward.servers.hooks import entries, relay
from onward.servers.hooks.calls import ShellCall
from onward.servers.hooks.daemon import HookServer, project_rulebook
from onward.servers.hooks.protocols import PROTOCOLS
from tests.projects import survivors, wait_until, write
from tests.rules.episodes import declare, sentences
from tests.test_docs import blocks

RENAME = {"kind": "rename_tool", "tool": "$python", "to": "$python3"}
(NO_FORCE,) = yaml.safe_load(*blocks("yml", "$git"))["rules"]
MISSING = "/bin/bash: line 1: python: command not found"


def event(client, tool, arguments, outcome=None, **more):
    """In the form that each client was seen to send. Cursor's is that of its documentation."""
    protocol, (output, status) = PROTOCOLS[client], outcome or ("", 0)
    name, said = protocol.after[0], {"tool_response": {"stdout": output, "stderr": ""}}
    if outcome is None:
        name, said = protocol.before, {}
    elif client == "codex":
        said = {"tool_response": output}
    elif client == "gemini":
        text = f"<untrusted_context>\nOutput: {output}\n" + f"Exit Code: {status}\n" * bool(status)
        said = {"tool_response": {"llmContent": text}}
    elif client == "cursor":
        said = {"tool_output": json.dumps({"exitCode": status, "stdout": output})}
    elif status:
        name, said = protocol.after[1], {"error": output}
    place = {"conversation_id" if client == "cursor" else "session_id": "one", "cwd": "/"}
    return json.dumps({"hook_event_name": name, "tool_name": tool, "tool_input": arguments, **place, **said, **more})


class Agent:
    """A client that sends its events to a server in this process."""

    def __init__(self, server, client="claude", options=("--rulebook=test",)):
        self.server, self.client, self.options = server, client, options

    def send(self, tool, arguments, outcome=None, **more):
        sent = event(self.client, tool, arguments, outcome, **more).encode()
        answer = self.server.answer([self.client, *self.options], sent).decode()
        assert "allow" not in answer
        return answer

    def shell(self, line, output="", status=0, **more):
        """Returns the line that was run, if any, and all that the hooks said."""
        tool, arguments = PROTOCOLS[self.client].shell, {"command": line, "timeout": 5}
        if '"deny"' in (before := self.send(tool, arguments, **more)):
            return None, before
        said = json.loads(before or "{}").get("hookSpecificOutput", {})
        if repaired := said.get("updatedInput") or said.get("tool_input"):
            assert repaired["timeout"] == 5
            arguments, output, status = repaired, "", 0
        return arguments["command"], before + self.send(tool, arguments, (output, status), **more)


@pytest.fixture
def server():
    with closing(HookServer()) as opened:
        yield opened


@pytest.fixture
def book():
    with Rulebook("test") as opened:
        yield opened


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_missing_program_is_learned_and_then_repaired_or_where_that_needs_an_allow_advised(server, book, client):
    agent = Agent(server, client)
    for script in ("a.py", "b.py"):
        assert agent.shell(f"python {script}", MISSING, 127) == (f"python {script}", "")
        agent.shell(f"python3 {script}")
    wait_until(book.rules)
    line = "cd 'my python' && X=1 python -c 'print(\"python\")' 2>&1 | head # python"
    ran, said = agent.shell(line, MISSING)
    assert ran == (line.replace("1 python", "1 python3") if PROTOCOLS[client].can_repair else line)
    assert sentences(book)[0] in said


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_rule_blocks_any_command_of_a_line_but_not_in_shadow_mode(server, book, tmp_path, client):
    declare(book, tmp_path, NO_FORCE)
    ran, said = Agent(server, client).shell("git add . && git push --force")
    assert (ran, "Rulebook test" in said, "--force" in said) == (None, True, True)
    assert Agent(server, client).shell("git commit -m 'git push --force' -- --force")[1] == ""
    assert Agent(server, client, ["--rulebook=test", "--shadow"]).shell("git push --force")[1] == ""


def test_a_respelt_option_waits_for_approval_since_another_subcommand_or_script_may_have_it(server, book):
    agent = Agent(server)
    for folder in "ab":
        agent.shell(f"ship list --tag={folder}", "ship: unrecognized option '--tag'", 2)
        agent.shell(f"ship list --tags={folder}")
    wait_until(book.rules)
    assert agent.shell("ship publish --tag=beta") == ("ship publish --tag=beta", "")
    book.approve(book.rules()[0].id)
    assert agent.shell("ship list -l --tag=c")[0] == "ship list -l --tags=c"


@pytest.mark.parametrize(("old", "new"), [("./deploy", "./deploy2"), ("rg", "grep")])
def test_a_rule_that_was_learned_elsewhere_swaps_no_program_for_another_unasked(server, book, tmp_path, old, new):
    declare(book, tmp_path, RENAME | {"tool": f"${old}", "to": f"${new}", "learned_from": "No such tool."})
    assert Agent(server).shell(f"{old} x")[0] == f"{old} x"


@pytest.mark.parametrize("before", ["pip install ruff && ", "cd venv/bin; ", "make tools\n"])
def test_a_missing_program_may_be_tried_again_after_a_command_of_the_same_line(server, before):
    agent = Agent(server)
    assert [bool(agent.shell("ruff .", "sh: 1: ruff: not found", 127)[0]) for _ in range(3)] == [True, True, False]
    assert agent.shell(f"{before}ruff .")[0]


def test_another_program_takes_a_missing_ones_place_only_once_the_user_has_approved(server, book):
    agent = Agent(server)
    for word in ("tea", "lamp"):
        agent.shell(f"rg {word} a.txt", "bash: rg: command not found", 127)
        agent.shell(f"grep {word} a.txt")
    wait_until(book.rules)
    ran, said = agent.shell("rg 'a|b' a.txt", "bash: rg: command not found", 127)
    assert (ran, "$grep" in said) == ("rg 'a|b' a.txt", True)
    book.approve(book.rules()[0].id)
    assert agent.shell("rg x a.txt")[0] == "grep x a.txt"


def test_failing_tests_may_be_run_again_and_again_but_not_a_missing_program_until_the_user_speaks(server, book):
    agent = Agent(server)
    assert all(agent.shell("pytest -q", "Error: invalid card, not found", 1)[0] for _ in range(6))
    assert {each.outcome for each in book.calls()} == {"ok"}
    assert [agent.shell("python a.py", MISSING, 127)[0] for _ in range(3)] == ["python a.py", "python a.py", None]
    assert agent.shell("python a.py", MISSING, 127, session_id="two")[0]
    assert agent.shell("python a.py", MISSING, 127, prompt_id="next")[0]


def test_a_file_tools_arguments_are_repaired_with_their_true_texts(server, book, tmp_path):
    declare(book, tmp_path, {"kind": "rename_argument", "tool": "write", "old": "text", "new": "content"})
    answer = Agent(server, "opencode").send("write", {"filePath": "a.py", "text": "x = 1\n"})
    assert json.loads(answer)["hookSpecificOutput"]["updatedInput"] == {"filePath": "a.py", "content": "x = 1\n"}


def test_no_content_operand_or_output_is_stored(server, book, home):
    agent, private = Agent(server), "Rosebud77"
    agent.shell(f"KEY={private} mysql -p{private} --user={private} {private} <<E\n{private}\nE", private, 1)
    agent.shell(f"ls --colour {private}", f"ls: unrecognized option '--colour' {private}", 2)
    agent.send("Read", {"file_path": "a.py"}, (private, 0))
    agent.send("Grep", {"pattern": private}, (f"Bad pattern {private}", 1))
    agent.send("Edit", {"file_path": "a.py", "old_string": "x", "new_string": private}, (f"Not found.\n{private}", 1))
    agent.send("mcp__vault__read", {"path": private}, (private, 0))
    assert [each.tool for each in book.calls()] == ["$mysql", "$ls", "Read", "Grep", "Edit"]
    assert (book.calls()[-1].arguments["file_path"], book.calls()[-1].reply) == ("a.py", "Not found.")
    assert not any(private.encode() in path.read_bytes() for path in home.iterdir() if path.is_file())


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("a x; b\nc &&\n d | e || f & g >out 2>&1 &>all", "a b c d e f g"),
        ("cd x && A='b c' .venv/bin/d 'e; f' \"g && h\" i\\;j \\\n k", ".venv/bin/d"),
        ("cat >a.py <<'E'\npython x\nE", "cat"),
        ("echo $(a; b) && c", "echo"),
        ('echo "$(a "; b")"; c', "echo"),
        ("# it's; x\na b#c # ; d\ne", "a e"),
        ("a ${HOME} $B; c $'it\\'s; d'", "a c"),
        ("a ${B:-x; c}", "a"),
        ("a$(b) c", ""),
        ("a >| b", "a"),
        ("a; source env; python", "a"),
        ("PATH=bin python", ""),
        ("python() { a; }", ""),
        ("for x in a; do b; done", ""),
        ("$PYTHON x", ""),
        ("a 'never closed; b", "a"),
        pytest.param("a " + '"x' * 200_001, "a", id="long"),
    ],
)
def test_a_line_is_read_only_as_far_as_is_sure(line, programs):
    assert [each.tool[1:] for each in ShellCall({"command": line}).invocations] == programs.split()


@pytest.mark.parametrize(
    ("line", "output", "failed", "outcomes"),
    [
        ("a && b && c", "sh: 1: b: not found", True, [False, True]),
        ("a | b", "(eval):1: command not found: a", False, [True]),
        ("a", "zsh:1: command not found: a", None, [True]),
        ("a && b", "2 tests failed", True, [False]),
        ("a || b", "", False, [False]),
        ("make", "bash: cc: command not found", True, [False]),
        ("git log --tidy", "fatal: unrecognized argument: --tidy", True, [True]),
        ("git add --tidy", "error: unknown option `tidy'", True, [True]),
        ("pytest --cov", "usage: pytest\npytest: error: unrecognized arguments: --cov", True, [True]),
        ("pytest --cov", "pytest: error: unrecognized arguments: --cov-report", True, [False]),
        ("ls -z", "ls: invalid option -- 'z'", True, [True]),
        ("cat -n", "unknown option -n", False, [False]),
        pytest.param("cat" + " -n" * 20_000, "a: " * 100_000, True, [False], id="long"),
    ],
)
def test_only_a_command_that_could_not_be_run_as_written_has_failed(line, output, failed, outcomes):
    assert [each for _, each in ShellCall({"command": line}).outcomes(output, failed)] == outcomes


def test_a_rules_text_never_becomes_shell_syntax(server, book, tmp_path):
    (rule,) = declare(book, tmp_path, RENAME | {"to": "$python3;id"})
    book.approve(rule.id)
    assert Agent(server).shell("python a.py")[0] == "python a.py"


def test_each_project_has_a_rulebook_which_is_made_again_after_it_was_deleted(server, tmp_path):
    project = write(tmp_path / "my projé", {".git/HEAD": "", "src/a.py": ""})
    name, agent = project_rulebook(project), Agent(server, options=[])
    assert name == project_rulebook(project / "src") != project_rulebook(tmp_path / "other/my projé")
    for _ in range(2):
        agent.shell("ls", cwd=str(project / "src"))
        with Rulebook(name) as book:
            assert (len(book.calls()), book.policy.forbidden[0].kind) == (1, "method")
            book.delete()


@pytest.mark.parametrize("sent", [b"", b"\xff", b"[]", b"{}", event("claude", "Bash", "ls").encode()])
def test_an_event_that_cannot_be_read_is_passed_over(server, sent):
    assert server.answer(["claude"], sent) == b""


def hook(client, sent, change=lambda command: command):
    (_, found), *_ = entries.ours([entries.entries(client, ["--rulebook=test"])[PROTOCOLS[client].before]])
    command = change(found["command"])
    return subprocess.Popen(command, shell=True, stdin=sent.open(), stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def daemons(home):
    found = []
    for each in survivors("onward.servers.hooks.daemon"):
        with suppress(psutil.Error):
            found += [each] * (each.environ().get("ONWARD_HOME") == str(home))
    return found


def test_hooks_that_come_at_once_start_one_daemon_which_may_be_killed_and_ends_with_its_socket(tmp_path, monkeypatch):
    monkeypatch.setenv("ONWARD_HOME", str(home := tmp_path / ("it's long " * 12)))
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path, {"json.py": "raise SystemExit"})))
    (sent := tmp_path / "event").write_text(event("claude", "Bash", {"command": "git push --force"}))
    with Rulebook("test") as book:
        declare(book, tmp_path, NO_FORCE)

    def is_denied():  # On a busy machine, a hook may give up before the daemon has loaded.
        return all(b'"deny"' in each.communicate()[0] for each in [hook("claude", sent) for _ in range(3)])

    try:
        wait_until(is_denied)
        (first,) = daemons(home)
        assert (home / relay.FOLDER).stat().st_mode & 0o077 == 0
        first.kill()
        wait_until(lambda: not daemons(home))
        wait_until(is_denied)
    finally:
        entries.stop_daemon()
    wait_until(lambda: not daemons(home))


@pytest.mark.parametrize("client", ["claude", "cursor"])
def test_no_call_is_stopped_when_onward_is_broken_or_gone(tmp_path, home, client):
    (sent := tmp_path / "event").write_text(event(client, PROTOCOLS[client].shell, {"command": "ls"}))
    write(home, {"journal.sqlite": "This is no database. " * 10})
    changes = [
        lambda command: command.replace(relay.__file__, "/gone/relay.py"),
        lambda command: command.replace(sys.executable, "/gone/python"),
        lambda command: command.replace(str(home), str(sent)),
        lambda command: f"ONWARD_AGENT_RUN=1 {command}",
    ]
    for change in [*changes, *[str] * 2 * (client == "claude")]:
        with hook(client, sent, change) as process:
            assert (process.stdout.read(), process.wait()) == (b"", int(client == "cursor"))
    assert (home / relay.FOLDER / relay.PAUSE).exists() == (client == "claude")


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_opencodes_plugin_lets_a_call_go_when_onward_is_gone(tmp_path):
    (tmp_path / "onward.mjs").write_bytes(entries.plugin([]).replace(os.fsencode(sys.executable), b"/gone/python"))
    script = """
        const hooks = await (await import("./onward.mjs")).Onward({directory: "/"}), args = {command: "ls"};
        await hooks["tool.execute.before"]({tool: "bash"}, {args});
        const result = {output: "a.txt"};
        await hooks["tool.execute.after"]({tool: "bash", args}, result);
        console.log(args.command, result.output);
    """
    done = subprocess.run(["node", "--input-type=module", "-e", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "ls a.txt\n"
