import json
import os
import socket
import subprocess
import sys
import venv
from contextlib import closing
from threading import Thread

import pytest

from onward.config.settings import SandboxSettings
from onward.errors import Paused, UsageError
from onward.formats.folders import megabytes
from onward.workspace.sandbox.diagnosis import remedy
from onward.workspace.sandbox.process import Caps
from onward.workspace.sandbox.sandbox import Sandbox
from onward.workspace.sandbox.toolchains import CACHE_VARIABLES
from onward.workspace.store import PLAIN, File
from tests.projects import PYTHON, commit, fingerprint, optimize, wait_until, write

CAPS = Caps(seconds=30, memory_mb=1000, disk_mb=1000)


def run(sandbox, command, files=None, **options):
    project = sandbox.project
    tree = project.with_files(
        project.original, {path: File(PLAIN, text.encode()) for path, text in (files or {}).items()}
    )
    with sandbox.session([sandbox.layer_of(tree)], **options) as session:
        return session.run(command, CAPS)


EVERY_KIND = pytest.mark.parametrize(
    "kind", ["overlay", pytest.param("bind", marks=pytest.mark.slow), "landlock", "plain"], indirect=True
)


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    private = [".ssh/id", ".aws/credentials", "other/.env", "keys/prod.txt", "notes.txt", ".cache/browser/cookies"]
    private += [".cache/huggingface/token", ".cargo/credentials.toml", ".local/share/keyrings/login", "site/config.py"]
    files = dict.fromkeys(private, "key") | {"data/rows": "rows", ".cache/huggingface/hub/old": "old"}
    monkeypatch.setenv("HOME", str(write(tmp_path / "user", files)))
    for name in CACHE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "user"


def program(path, text):
    write(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)
    return path


@EVERY_KIND
def test_ignored_files_are_usable_but_not_copied_and_no_write_lasts(toy, kind, sandbox_of, home):
    write(
        toy, {".gitignore": "data/\nout.txt\n", "data/big": b"x" * (8 << 20), "out.txt": "", "node_modules/m.js": "m"}
    )
    before = fingerprint(commit(toy))
    sandbox = sandbox_of(toy)
    assert sandbox.kind == kind
    command = "wc -c < data/big; cat node_modules/m.js out.txt solver.py; ls data; "
    command += "touch data/new; echo x >> out.txt; rm solver.py"
    for _ in range(2):
        assert run(sandbox, command, {"solver.py": "candidate "}).stdout.split() == [str(8 << 20), "mcandidate", "big"]
    assert megabytes(home) < 4
    assert fingerprint(toy) == before


@EVERY_KIND
def test_the_projects_own_path_and_its_neighbours_lead_to_the_candidate(tmp_path, kind, sandbox_of):
    top = commit(write(tmp_path / "top", {"sub/a": "old", "lib/b": "neighbour"}))
    outcome = run(sandbox_of(top / "sub"), f"cat {top}/sub/a ../lib/b", {"a": "new "})
    assert outcome.stdout == "new neighbour"
    assert kind == "plain" or run(sandbox_of(top / "sub"), "git rev-parse HEAD").failure is None


@EVERY_KIND
@pytest.mark.parametrize("install", ["path", "finder"])
def test_an_editable_install_imports_the_candidate_despite_stale_bytecode(tmp_path, kind, sandbox_of, install):
    root = write(tmp_path / "p", {"src/pkg/__init__.py": "V = 1\n"})
    venv.create(root / ".venv", symlinks=True)
    finder = (
        "import sys, importlib.util as u\n"
        "class F:\n"
        "    def find_spec(name, *_):\n"
        f"        return u.spec_from_file_location(name, '{root}/src/pkg/__init__.py') if name == 'pkg' else None\n"
        "sys.meta_path.append(F)\n"
    )
    site = {"p.pth": f"{root}/src\n"} if install == "path" else {"p.pth": "import finder\n", "finder.py": finder}
    write(next(root.glob(".venv/lib/*/site-packages")), site | {"sitecustomize.py": "print('theirs')"})
    command = ".venv/bin/python -c 'import pkg; print(pkg.V)'"
    subprocess.run(command, shell=True, cwd=root, check=True, capture_output=True)
    before = fingerprint(root)

    sandbox = sandbox_of(root)
    assert run(sandbox, command, warming=True).stdout == "theirs\n1\n"
    for value in (2, 3):
        assert run(sandbox, command, {"src/pkg/__init__.py": f"V = {value}\n"}).stdout == f"theirs\n{value}\n"
    assert fingerprint(root) == before


@EVERY_KIND
def test_python_imports_the_candidate_where_onwards_own_folder_is_inside_the_project(tmp_path, kind, project_of):
    root = write(tmp_path / "p", {"pkg.py": "V = 1\n", "main.py": "import pkg; print(pkg.V)"})
    with closing(Sandbox(project_of(root), SandboxSettings(sandbox=kind != "plain"), root / "state", [], None)) as box:
        assert run(box, f"{PYTHON.removesuffix(' -S')} main.py", {"pkg.py": "V = 2\n"}).stdout == "2\n"


@EVERY_KIND
def test_a_workspaces_link_in_node_modules_leads_to_the_candidate(toy, kind, sandbox_of):
    write(toy, {"packages/core/index.js": "old", "node_modules/@app/other/index.js": "a", "node_modules/.bin/x": "b"})
    (toy / "node_modules/@app/core").symlink_to("../../packages/core")
    command = "cat node_modules/@app/*/index.js node_modules/.bin/x"
    assert run(sandbox_of(toy), command, {"packages/core/index.js": "new "}).stdout == "new ab"


@EVERY_KIND
def test_keys_reach_a_command_only_when_passed_on(toy, kind, sandbox_of, monkeypatch):
    secrets = {
        "OPENAI_API_KEY": "a",
        "UV_INDEX_URL": "https://me:pw@example.com",
        "CARGO_REGISTRY_TOKEN": "b",
        "ODD": "c",
    }
    for name, value in (secrets | {"HF_TOKEN": "wanted", "OMP_NUM_THREADS": "3"}).items():
        monkeypatch.setenv(name, value)
    outcome = run(
        sandbox_of(write(toy, {".env": "DOTENV=1", "deploy/.env": "DOTENV=2"}), env=["HF_TOKEN", "X=a=b"]),
        "env; cat .env deploy/.env",
    )
    assert {"HF_TOKEN=wanted", "X=a=b", "OMP_NUM_THREADS=3"} <= set(outcome.stdout.split())
    assert not any(f"{name}=" in outcome.stdout for name in [*secrets, "DOTENV"])


def test_of_the_home_folder_a_command_sees_only_toolchains_and_their_caches(
    toy, kind, sandbox_of, user_home, home, monkeypatch
):
    write(user_home, {".nvm/nvm.sh": "nvm ", "opt/jdk/lib/modules": "jdk ", "envs/ml/conda-meta/history": "conda "})
    program(user_home / "opt/jdk/bin/java", f"cat {user_home}/opt/jdk/lib/modules")
    program(user_home / "site/bin/serve", "printf 'serve '")
    named = program(user_home / "envs/ml/bin/tool", f"cat {user_home}/envs/ml/conda-meta/history")
    monkeypatch.setenv("PATH", f"{user_home}/opt/jdk/bin:{user_home}/site/bin", prepend=":")
    command = f"java; serve; {named}; cat ~/.nvm/nvm.sh ~/.cache/huggingface/hub/old; ls {home}; cat "
    command += " ".join(
        f"{top}/{each.relative_to(user_home)}"
        for each in user_home.rglob("*")
        for top in ("~", user_home)
        if each.is_file() and each.read_text() in ("key", "rows")
    )
    assert run(sandbox_of(toy, [command]), command).stdout == "jdk serve conda nvm old"
    assert run(sandbox_of(toy, readable=["~/data"]), command).stdout.endswith("oldrowsrows")


def test_with_the_whole_home_folder_readable_the_journal_is_not(toy, kind, sandbox_of, user_home, monkeypatch):
    monkeypatch.setenv("ONWARD_HOME", str(write(user_home / "state", {"journal.sqlite": "prompts"})))
    assert run(sandbox_of(toy, readable=["~"]), "cat ~/notes.txt ~/state/journal.sqlite").stdout == "key"


def test_untracked_secrets_are_hidden_in_and_around_the_project_and_tracked_fixtures_are_there(
    tmp_path, kind, sandbox_of
):
    key = '{"api_key": "q8Zr2LmX9vTb41KdWc7y"}'
    top = commit(write(tmp_path / "top", {".gitignore": "*.json\n", "app/tests/.env": "FOO=fixture", "lib/a": "lib"}))
    secrets = ["app/local_secrets.json", "app/conf/prod.json", "app/.env.local", "lib/.env", "lib/deploy.json"]
    write(top, dict.fromkeys(secrets, key) | {"app/conf/sizes.json": "[1]"})
    command = (
        f"cat tests/.env conf/sizes.json ../lib/a {' '.join(f'../{each} {top}/lib/../{each}' for each in secrets)}"
    )
    assert run(sandbox_of(top / "app"), command).stdout == "FOO=fixture[1]lib"
    assert run(sandbox_of(top / "app", readable=["conf/prod.json"]), "cat conf/prod.json").stdout == key


def test_another_project_that_is_installed_as_editable_is_there_without_its_secrets(toy, kind, sandbox_of, user_home):
    write(user_home / "other", {"pyproject.toml": "", "other.py": "code"})
    venv.create(toy / ".venv", symlinks=True)
    record = json.dumps({"url": (user_home / "other").as_uri(), "dir_info": {"editable": True}})
    write(next(toy.glob(".venv/lib/*/site-packages")), {"other-1.dist-info/direct_url.json": record})
    assert run(sandbox_of(toy), f"cat {user_home}/other/other.py {user_home}/other/.env").stdout == "code"


def test_what_the_baseline_adds_to_a_cache_is_there_for_each_candidate_and_disposable(toy, kind, sandbox_of, user_home):
    before = fingerprint(user_home)
    sandbox, files = sandbox_of(toy), "~/.cache/huggingface/new ~/.fresh/f"
    run(sandbox, f"mkdir ~/.fresh; echo warm | tee {files}", warming=True)
    for _ in range(2):
        outcome = run(sandbox, f"cat {files} ~/more; touch -r ~/.fresh/f ~/more; echo cold | tee {files} >&2")
        assert (outcome.stdout, outcome.failure) == ("warm\nwarm\n", None)
    assert fingerprint(user_home) == before


def test_writes_last_only_where_the_user_allows(toy, kind, sandbox_of, user_home):
    commit(write(toy, {"kept/.gitkeep": ""}))
    sandbox = sandbox_of(toy, writable=["kept", "~/data"])
    for _ in range(2):
        assert run(sandbox, "echo x | tee -a kept/log ~/data/log lost").failure is None
    assert [each.read_text() for each in (toy / "kept/log", user_home / "data/log")] == ["x\nx\n"] * 2
    assert not (toy / "lost").exists()


@EVERY_KIND
def test_a_file_that_the_candidate_deletes_is_gone_with_its_empty_folder(toy, kind, sandbox_of):
    sandbox = sandbox_of(write(toy, {"old/a.py": "", "old/__pycache__/a.pyc": "", "both/a": "", "both/b": ""}))
    tree = sandbox.project.with_files(sandbox.project.original, dict.fromkeys(["old/a.py", "both/a", "check.py"]))
    with sandbox.session([sandbox.layer_of(tree)]) as session:
        assert session.run("echo * */*", CAPS).stdout == "bench.py both solver.py both/b\n"
        assert session.written() == set()
    assert run(sandbox, "echo */*.py both/*").stdout == "old/a.py both/a both/b\n"


def test_a_file_can_become_a_folder_and_a_folder_a_file(toy, kind, sandbox_of):
    sandbox = sandbox_of(write(toy, {"one": "", "many/a": ""}))
    files = {"one": None, "many/a": None, "one/b": File(PLAIN, b"b"), "many": File(PLAIN, b"m")}
    with sandbox.session([sandbox.layer_of(sandbox.project.with_files(sandbox.project.original, files))]) as session:
        assert session.run("cat one/b many", CAPS).stdout == "bm"


@EVERY_KIND
def test_what_the_user_does_in_the_project_meanwhile_does_not_show_even_after_a_resume(toy, kind, sandbox_of):
    commit(write(toy, {".gitignore": "data/\n*.cfg\n", "data/a": "a", "local.cfg": "1", "pkg/m.py": ""}))
    sandbox, command = sandbox_of(toy), "cat data/* local.cfg; echo ''; echo *.py pkg/*"
    before = run(sandbox, command, {"new.py": ""}).stdout
    write(
        toy, {"conftest.py": "", "new.py": "", "pkg/n/n.py": "", "data/a": "changed", "data/b": "b", "local.cfg": "2"}
    )
    assert before.split() == ["a1", "bench.py", "check.py", "new.py", "solver.py", "pkg/m.py"]
    assert run(sandbox, command, {"new.py": ""}).stdout == before
    assert run(sandbox_of(toy, project=sandbox.project), command, {"new.py": ""}).stdout == before


def test_a_secret_that_the_user_makes_meanwhile_cannot_be_read_at_the_projects_own_path(toy, kind, sandbox_of):
    sandbox = sandbox_of(toy)
    write(toy, {".env": "KEY=new", "keys/prod": "new"})
    assert run(sandbox, 'cd "${ONWARD_ORIGINAL:-.}" && echo there && cat .env keys/prod').stdout == "there\n"


def test_a_file_that_the_user_makes_during_a_command_does_not_show(toy, kind, sandbox_of, tmp_path):
    signals = write(tmp_path / "signals", {"empty": ""})

    def meddle():
        wait_until((signals / "started").exists)
        write(toy, {"conftest.py": ""})
        (signals / "made").touch()

    Thread(target=meddle).start()
    command = f"touch {signals}/started; until test -e {signals}/made; do sleep 0.01; done; test ! -e conftest.py"
    assert run(sandbox_of(toy, writable=[str(signals)]), command).failure is None


@pytest.mark.parametrize("change", ["big.bin", "shards/7", "shards/new", "deleted"])
def test_data_that_changes_pauses_the_run_until_it_is_put_back_or_let_change(toy, sandbox_of, change):
    data = {"big.bin": bytes(3 << 20), "run.log": bytes(3 << 20)} | {f"shards/{n}": "1" for n in range(1001)}
    sandbox = sandbox_of(write(toy, data | {".gitignore": "shards/\n"}))
    run(sandbox, "true", {"new.py": ""})
    write(toy, {"run.log": "more", "shards/.DS_Store": ""})
    assert run(sandbox, "true").failure is None

    name = "shards/9" if change == "deleted" else change
    (toy / name).unlink() if change == "deleted" else write(toy, {name: b"2" * len(data.get(name, "1"))})
    for each in (sandbox, sandbox_of(toy, project=sandbox.project)):
        with pytest.raises(Paused, match=f"{name} has changed.*--readable {name.partition('/')[0]} "):
            run(each, "true")
    assert run(sandbox_of(toy, project=sandbox.project, readable=[name.partition("/")[0]]), "true").failure is None
    write(toy, {name: data[name]}) if name in data else (toy / name).unlink()
    assert run(sandbox_of(toy, project=sandbox.project), "true").failure is None


def test_neither_the_network_nor_a_socket_can_be_reached_until_allowed(toy, kind, sandbox_of, user_home, monkeypatch):
    with closing(socket.create_server(("127.0.0.1", 0))) as tcp, closing(socket.socket(socket.AF_UNIX)) as unix:
        path = str(user_home / "data/s")
        unix.bind(path)
        unix.listen()
        connections = f"socket().connect_ex({tcp.getsockname()}), socket(AF_UNIX).connect_ex({path!r})"
        command = f'{PYTHON} -c "from socket import *; print(*(not e for e in ({connections})))"'
        assert run(sandbox_of(toy), command).stdout == "False False\n"
        assert run(sandbox_of(toy, network=True, readable=[path]), command).stdout == "True True\n"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["overlay", "landlock"], indirect=True)
def test_a_baseline_that_fails_only_because_of_the_sandbox_names_the_flag_that_mends_it(
    toy, kind, user_home, provider, monkeypatch
):
    write(toy, {".gitignore": "*.json\n", "local_secrets.json": '{"password": "q8Zr2LmX9vTb"}'})
    (toy / "corpus").symlink_to(user_home / "data")
    monkeypatch.setenv("DATASET_NAME", "x")
    monkeypatch.setenv("TERM", "xterm")
    connect = f"import urllib.request as u; u.urlopen('{provider.url}')"
    needs = [
        (f'{PYTHON} -c "{connect}"', "--network", {"network": True}),
        ("echo x > ~/data/log", f"--writable {user_home}/data", {"writable": ["~/data"]}),
        ("cat ~/data/rows", f"--readable {user_home}/data/rows", {"readable": ["~/data"]}),
        ("cat corpus/rows", f"--readable {user_home}/data/rows", {"readable": ["~/data/rows"]}),
        (f"grep -qs key {user_home}/notes.txt", f"--readable {user_home}/notes.txt", {"readable": ["~"]}),
        ("cat local_secrets.json", "--readable local_secrets.json", {"readable": ["local_secrets.json"]}),
        (f"cat {user_home}/.aws/credentials", f"--readable {user_home}/.aws/credentials", {"readable": ["~/.aws"]}),
        ("echo ${DATASET_NAME:?}", "--env DATASET_NAME", {"env": ["DATASET_NAME"]}),
    ]
    for command, flag, mend in needs:
        command += " && echo && echo cost=1"
        with pytest.raises(UsageError, match=f"pass {flag} "):
            optimize(toy, run=command)
        assert optimize(toy, run=command, **mend).baseline == 1


def test_a_secret_that_a_command_prints_does_not_reach_the_journal(toy, home, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "tok-0123456789")
    optimize(toy, run="echo $SERVICE_TOKEN $MY_KEY; echo cost=1", env=["SERVICE_TOKEN", "MY_KEY=key-0123456789"])
    assert not any(b"0123456789" in file.read_bytes() for file in home.glob("journal*"))


def test_a_command_cannot_forge_its_own_timing(toy, kind, sandbox_of):
    forge = "for fd in /proc/$PPID/fd/* /proc/$$/fd/[3-9]*; do echo '0 0.0 0' > $fd; done; "
    forge += "kill -INT $PPID; kill -KILL $PPID; sleep 0.2"
    assert run(sandbox_of(toy), forge).seconds >= 0.2


def test_onwards_home_may_lie_inside_the_project(toy, monkeypatch, kind):
    monkeypatch.setenv("ONWARD_HOME", str(toy / "state"))
    assert optimize(toy, run=f"! cat state/journal.sqlite && {PYTHON} bench.py").baseline == 100


@EVERY_KIND
@pytest.mark.skipif(sys.platform != "linux", reason="orphans can be adopted only on Linux")
def test_a_daemon_does_not_outlive_the_command_or_hold_it_up(toy, kind, sandbox_of, tmp_path):
    fifo = tmp_path / "shared/fifo"
    fifo.parent.mkdir()
    os.mkfifo(fifo)
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    outcome = run(sandbox_of(toy, writable=[str(fifo.parent)]), f"exec 5> {fifo}; (setsid sleep 300 &)")
    assert outcome.failure is None
    assert os.read(reader, 1) == b""  # With a writer left, this would raise.
    os.close(reader)


@EVERY_KIND
def test_a_large_ignored_output_of_the_users_is_not_overwritten(toy, kind):
    outputs = dict.fromkeys(["model.pt", "results/all.csv", "train.log"], bytes(2 << 20))
    before = fingerprint(write(toy, {".gitignore": "*.pt\n*.log\nresults/\n", **outputs}))
    assert optimize(toy, run=f"echo cost=1 | tee {' '.join(outputs)}").baseline == 1
    assert fingerprint(toy) == before


def test_with_no_sandbox_a_baseline_that_writes_to_lent_data_stops_the_run(toy):
    with pytest.raises(UsageError, match=r"changed .*rows\.csv.*your file was written to"):
        optimize(write(toy, {"rows.csv": bytes(3 << 20)}), run="echo cost=1 | tee -a rows.csv", sandbox=False)


@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
def test_a_failure_is_put_down_to_a_hidden_secret_only_if_the_project_names_it(toy, kind, sandbox_of):
    commit(write(toy, {".gitignore": "local_secrets.json\n", "local_secrets.json": "{}"}))
    sandbox = sandbox_of(toy)
    assert {remedy(each, sandbox) for each in ("ZeroDivisionError", "FileNotFoundError", "ModuleNotFoundError")} == {
        None
    }
    assert "--writable /dev/ptmx" in remedy(run(sandbox, f"{PYTHON} -c 'import pty; pty.openpty()'").stderr, sandbox)
    write(toy, {"config.py": "load('local_secrets.json', default={})"})
    assert "--readable local_secrets.json" in remedy("KeyError: 'db'", sandbox_of(toy))


def test_a_folder_that_a_build_turns_into_a_link_leads_no_later_copy_outside(sandbox_of, tmp_path, kind):
    elsewhere = write(tmp_path / "elsewhere", {"a.txt": "mine"})
    sandbox = sandbox_of(write(tmp_path / "project", {"lib/a.txt": "the project's"}))
    with sandbox.session([]) as session:
        assert session.run(f"rm -r lib; ln -s {elsewhere} lib", sandbox.widest_caps(60)).failure is None
        built = session.keep()
    with sandbox.session([built]):
        assert (elsewhere / "a.txt").read_text() == "mine"
