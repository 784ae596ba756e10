import json
import re
import sys
import tomllib
from pathlib import Path

import pytest
import typer
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from onward.cli import app
from onward.formats import jsonc
from onward.servers import install
from tests.projects import write
from tests.test_docs import FLAG, ROOT, flags_of

SETTINGS = {
    ".claude.json": '{\n  "numStartups": 3,\n  "mcpServers": {},\n  "token": "not-to-be-shown"\n}',
    ".codex/config.toml": '# Mine.\r\nmodel = "x"  # é\r\n\r\n[mcp_servers.git]\r\ncommand = "git-mcp"',
    ".gemini/settings.json": '\ufeff// Mine.\n{\n\t"mcpServers": { // é\n\t\t"git": {"url": "http://a//b"}\n\t}\n}\n',
    ".config/opencode/opencode.jsonc": '{ /* Mine. */ "model": "x", }',
}


@pytest.fixture
def user(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "user").mkdir()
    return tmp_path / "user"


def run(*arguments, status=0):
    done = CliRunner().invoke(app, ["install", *arguments], catch_exceptions=False)
    assert done.exit_code == status
    return done.stdout


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def entry_of(user, name):
    text = (user / name).read_text("utf-8-sig")
    values = tomllib.loads(text) if name.endswith(".toml") else jsonc.loads(text)
    return next(each for key, each in values.items() if key.startswith("mcp")).get("onward")


def test_each_client_that_is_found_is_set_up_once_and_undoing_gives_back_every_byte(user):
    before = contents(write(user, SETTINGS))
    planned = run("--dry-run")
    assert contents(user) == before

    shown = run()
    assert planned.splitlines()[:-1] == shown.splitlines()[:-2]
    assert "not-to-be-shown" not in shown
    for name in SETTINGS:
        assert str(user / name) in shown
        assert sys.executable in entry_of(user, name)["command"]
    assert b"\n" not in (user / ".codex/config.toml").read_bytes().replace(b"\r\n", b"")
    for folder in (".claude", ".agents"):
        assert (user / folder / "skills/onward/SKILL.md").read_text().startswith(install.SKILL.read_text())

    installed = contents(user)
    assert run().count("set up already") == 4
    assert contents(user) == installed
    assert "stays, for Gemini CLI and OpenCode" in run("codex", "--undo")
    run("--undo")
    assert contents(user) == before


@pytest.mark.parametrize("client", ["claude", "codex", "gemini", "opencode"])
def test_a_client_that_is_named_is_set_up_from_nothing_and_leaves_nothing(user, client):
    (outcome,) = json.loads(run(client, "--json"))["clients"]
    settings = Path(outcome["changes"][0]["path"])
    assert entry_of(user, str(settings))
    assert settings.stat().st_mode & 0o077 == 0
    run(client, "--undo")
    assert contents(user) == {}
    assert run("--undo").count("Nothing to take out") == 4


def test_with_no_client_it_says_which_there_are(user):
    with pytest.raises(install.UsageError, match="claude, codex, gemini, opencode"):
        run()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".claude.json", '{\n"a": 1\n"b": 2}', "not valid JSON"),
        (".claude.json", '{"mcpServers": []}', "mcpServers is no object"),
        (".claude.json", "[]", "one JSON object"),
        (".claude.json", "{a: 1}", "not valid JSON"),
        (".codex/config.toml", "model = x", "not valid TOML"),
        (".codex/config.toml", 'mcp_servers = {git = {command = "x"}}', "cannot edit"),
    ],
)
def test_settings_that_cannot_be_edited_stay_and_the_other_clients_are_still_set_up(user, name, text, cause):
    write(user, {name: text, ".gemini/settings.json": ""})
    assert cause in run(status=1)
    assert (user / name).read_text() == text
    assert entry_of(user, ".gemini/settings.json")


def test_what_the_user_has_changed_since_survives_an_update_and_an_undo(user, monkeypatch):
    run("codex")
    config, skill = user / ".codex/config.toml", user / ".agents/skills/onward/SKILL.md"
    mine = '\n# About git.\n[mcp_servers.git]\ncommand = "git-mcp"\n'
    config.write_text(f'{config.read_text()}[mcp_servers.onward.env]\nA = "b"\n{mine}')
    monkeypatch.setattr(sys, "executable", '/my "new" python')
    assert "updates the skill" in run("codex")
    entry = entry_of(user, ".codex/config.toml")
    assert (entry["command"], entry["env"]) == (sys.executable, {"A": "b"})

    skill.write_text("Mine.")
    assert "is not as Onward wrote it" in run("codex")
    run("--undo")
    assert (config.read_text().strip(), skill.read_text()) == (mine.strip(), "Mine.")


def test_the_users_own_entry_is_left_alone(user):
    own = '{"mcpServers": {"onward": {"command": "onward", "args": ["mcp", "--model=openai:x"]}}}'
    write(user, {".claude.json": own})
    assert "your own entry" in run()
    assert "your own entry" in run("--undo")
    assert (user / ".claude.json").read_text() == own


def test_a_link_to_dotfiles_stays_a_link_and_the_file_keeps_its_mode(user):
    (real := write(user, {"dotfiles/claude.json": "{}"}) / "dotfiles/claude.json").chmod(0o640)
    (user / ".claude.json").symlink_to(real)
    run()
    assert (user / ".claude.json").is_symlink()
    assert ("onward" in real.read_text(), real.stat().st_mode & 0o777) == (True, 0o640)


GAPS = st.sampled_from(["", " ", "\n  ", " // a, }\n", ' /* "b": { */ '])


@given(st.lists(st.tuples(GAPS, GAPS, GAPS), min_size=1, max_size=3), st.booleans(), st.data())
def test_any_member_is_taken_out_of_json_with_no_other_and_no_comment(gaps, has_last_comma, data):
    members = [f'{before}"k{number}": [{number}]{after}' for number, (before, after, _) in enumerate(gaps)]
    text = "{" + ",".join(members) + "," * has_last_comma + gaps[0][2] + "}"
    key = data.draw(st.sampled_from(list(values := jsonc.loads(text))))
    rest = jsonc.without_member(text, [key])
    assert jsonc.loads(rest) == {name: each for name, each in values.items() if name != key}
    assert re.findall(r"//|/\*", rest) == re.findall(r"//|/\*", text)
    assert jsonc.without_member(jsonc.with_member(text, ["new", "inner"], {"a": 1}), ["new"]) == text


def test_the_marketplace_leads_to_the_one_skill_which_names_only_real_commands_and_flags():
    (listed,) = json.loads((ROOT / ".claude-plugin/marketplace.json").read_text())["plugins"]
    plugin = json.loads((ROOT / listed["source"] / ".claude-plugin/plugin.json").read_text())
    assert (plugin["name"], plugin["mcpServers"]["onward"]["args"]) == (listed["name"], ["mcp"])
    assert [*(ROOT / listed["source"]).glob("skills/*/SKILL.md")] == [install.SKILL]

    text, command = install.SKILL.read_text(), typer.main.get_command(app)
    assert yaml.safe_load(text.split("---")[1])["name"] == install.SKILL.parent.name
    assert set(re.findall(r"`onward (\w+)", text)) <= set(command.commands)
    assert set(FLAG.findall(text)) <= {*flags_of(command.commands["start"]), *flags_of(command.commands["profile"])}


OWN_HOOK = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}'
HOOK_SETTINGS = {
    ".claude/settings.json": f'{{\r\n\t"hooks": {{"PreToolUse": [\r\n\t\t{OWN_HOOK} // é\r\n\t]}}\r\n}}',
    ".codex/hooks.json": f'{{"hooks": {{"PreToolUse": [{OWN_HOOK},], "PostToolUse": []}}}}',
}


@pytest.mark.parametrize("undo", [["--undo"], ["--undo", "--hooks"]])
def test_hooks_come_only_by_their_flag_and_after_the_users_own_and_undoing_gives_back_every_byte(user, undo):
    before = contents(write(user, SETTINGS | HOOK_SETTINGS))
    run()
    plain = contents(user)
    assert b"relay.py" not in b"".join(filter(None, plain.values()))
    run("--hooks", "--dry-run")
    assert contents(user) == plain

    assert "recorded on this machine" in run("--hooks", "--shadow")
    run("--hooks", "--rulebook", "mine")
    assert run("--hooks", "--rulebook", "mine").count("set up already") == 4
    for name in HOOK_SETTINGS:
        own, ours = jsonc.loads((user / name).read_text())["hooks"]["PreToolUse"]
        assert (own, ours["hooks"][0]["command"].split()[-3]) == (json.loads(OWN_HOOK), "--rulebook=mine")
    assert "--rulebook=mine" in (user / ".config/opencode/plugins/onward.js").read_text()
    run(*undo)
    assert contents(user) == (plain if "--hooks" in undo else before)


@pytest.mark.parametrize("client", ["claude", "codex", "gemini", "opencode", "cursor"])
def test_hooks_are_set_up_from_nothing_in_one_file_and_leave_nothing(user, client):
    run(client, "--hooks")
    assert len(list(filter(None, contents(user).values()))) == 1
    run("--undo")
    assert contents(user) == {}


def test_a_hook_that_the_user_has_put_beside_ours_stays(user):
    run("claude", "--hooks")
    settings = json.loads((path := user / ".claude/settings.json").read_text())
    settings["hooks"]["PreToolUse"][0]["hooks"].append({"command": "mine"})
    path.write_text(json.dumps(settings))
    run("--undo")
    assert [each["hooks"] for each in json.loads(path.read_text())["hooks"]["PreToolUse"]] == [[{"command": "mine"}]]


@pytest.mark.parametrize(
    "text", ['{"hooks": []}', '{"hooks": {"PostToolUse": {}}}', '{"hooks": {"PreToolUse": 1}}', "{"]
)
def test_hooks_in_a_form_that_is_not_known_are_left_as_they_are(user, text):
    before = contents(write(user, {".claude/settings.json": text}))
    assert "settings.json was left as it is" in run("claude", "--hooks", status=1)
    assert contents(user) == before


@pytest.mark.parametrize("flags", [["--shadow"], ["--hooks", "--rulebook", "a b"]])
def test_options_that_no_hook_could_use_are_refused(user, flags):
    with pytest.raises(install.UsageError):
        run("claude", *flags)
    assert contents(user) == {}
