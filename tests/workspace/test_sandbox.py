import os
import socket
import subprocess
import sys
import venv
from contextlib import closing

import pytest

from onward.errors import UsageError
from onward.formats.folders import megabytes
from onward.workspace.sandbox.process import Caps
from onward.workspace.store import PLAIN, File
from tests.projects import PYTHON, commit, fingerprint, optimize, write

CAPS = Caps(seconds=30, memory_mb=1000, disk_mb=1000)


def run(sandbox, command, files=None, **options):
    project = sandbox.project
    tree = project.with_files(
        project.original, {path: File(PLAIN, text.encode()) for path, text in (files or {}).items()}
    )
    with sandbox.room([sandbox.layer_of(tree)], **options) as room:
        return room.run(command, CAPS)


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    files = {".ssh/id": "key", ".aws/credentials": "key", ".cache/huggingface/token": "key", ".cache/tool/old": "old"}
    monkeypatch.setenv("HOME", str(write(tmp_path / "user", files | {"data/rows": "rows"})))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "user"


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


def test_the_projects_own_path_and_its_neighbours_lead_to_the_candidate(tmp_path, kind, sandbox_of):
    top = commit(write(tmp_path / "top", {"sub/a": "old", "lib/b": "neighbour"}))
    outcome = run(sandbox_of(top / "sub"), f"cat {top}/sub/a ../lib/b", {"a": "new "})
    assert outcome.stdout == "new neighbour"
    assert kind == "plain" or run(sandbox_of(top / "sub"), "git rev-parse HEAD").failure is None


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


def test_credentials_and_the_journal_are_hidden_and_data_and_caches_are_not(toy, kind, sandbox_of, user_home, home):
    if kind == "plain":
        assert "No permissions" in sandbox_of(toy).why_plain
        return
    command = f"cat ~/.ssh/id ~/.aws/credentials ~/.cache/huggingface/token ~/data/rows ~/.cache/tool/old; ls {home}"
    assert run(sandbox_of(toy), command).stdout == "rowsold"
    assert run(sandbox_of(toy, readable=["~/.aws"]), command).stdout == "keyrowsold"


def test_what_the_baseline_adds_to_a_cache_is_there_for_each_candidate_and_disposable(
    toy, bubblewrap, sandbox_of, user_home
):
    before = fingerprint(user_home)
    sandbox = sandbox_of(toy)
    run(sandbox, "echo warm > ~/.cache/tool/new; mkdir ~/.fresh; echo made > ~/.fresh/f", warming=True)
    for _ in range(2):
        outcome = run(sandbox, "cat ~/.cache/tool/new ~/.fresh/f; echo spoilt | tee ~/.cache/tool/new > ~/.fresh/f")
        assert (outcome.stdout, outcome.failure) == ("warm\nmade\n", None)
    assert fingerprint(user_home) == before


def test_neither_the_network_nor_a_socket_can_be_reached_until_allowed(
    toy, bubblewrap, sandbox_of, user_home, monkeypatch
):
    with closing(socket.create_server(("127.0.0.1", 0))) as tcp, closing(socket.socket(socket.AF_UNIX)) as unix:
        path = str(user_home / "data/s")
        unix.bind(path)
        unix.listen()
        connections = f"socket().connect_ex({tcp.getsockname()}), socket(AF_UNIX).connect_ex({path!r})"
        command = f'{PYTHON} -c "from socket import *; print(*(not e for e in ({connections})))"'
        assert run(sandbox_of(toy), command).stdout == "False False\n"
        assert run(sandbox_of(toy, network=True, readable=[path]), command).stdout == "True True\n"


@pytest.mark.slow
def test_a_baseline_that_fails_only_because_of_the_sandbox_names_the_flag_that_mends_it(
    toy, bubblewrap, user_home, provider, monkeypatch
):
    monkeypatch.setenv("DATASET_NAME", "x")
    monkeypatch.setenv("TERM", "xterm")
    connect = f"import urllib.request as u; u.urlopen('{provider.url}')"
    needs = [
        (f'{PYTHON} -c "{connect}"', "--network", {"network": True}),
        ("echo x > ~/data/log", f"--writable {user_home}/data", {"writable": ["~/data"]}),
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


def test_a_command_cannot_forge_its_own_timing(toy, bubblewrap, sandbox_of):
    forge = (
        "for fd in /proc/1/fd/* /proc/$$/fd/[3-9]*; do echo '0 0.0 0' > $fd; done; kill -INT 1; kill -KILL 1; sleep 0.2"
    )
    assert run(sandbox_of(toy), forge).seconds >= 0.2


def test_onwards_home_may_lie_inside_the_project(toy, monkeypatch, bubblewrap):
    monkeypatch.setenv("ONWARD_HOME", str(toy / "state"))
    assert optimize(toy, run=f"test ! -e state/journal.sqlite && {PYTHON} bench.py").baseline == 100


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


def test_a_large_ignored_output_of_the_users_is_not_overwritten(toy, kind):
    outputs = dict.fromkeys(["model.pt", "results/all.csv", "train.log"], bytes(2 << 20))
    before = fingerprint(write(toy, {".gitignore": "*.pt\n*.log\nresults/\n", **outputs}))
    assert optimize(toy, run=f"echo cost=1 | tee {' '.join(outputs)}").baseline == 1
    assert fingerprint(toy) == before


def test_without_bubblewrap_a_baseline_that_writes_to_lent_data_stops_the_run(toy):
    with pytest.raises(UsageError, match=r"changed .*rows\.csv.*your file was written to"):
        optimize(write(toy, {"rows.csv": bytes(3 << 20)}), run="echo cost=1 | tee -a rows.csv", sandbox=False)
