import inspect
import json
import os
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from onward import Agent
from onward.config.settings import ModelSettings
from onward.errors import ContextOverflow, OnwardError, UsageError
from onward.journal.records import Message
from onward.models.energy import calibrate
from onward.models.protocol import Request
from onward.models.providers import open_model
from onward.models.tokens import text_tokens
from onward.progress import Progress
from onward.testing import call
from tests.formats.test_documents import CHINESE, JAPANESE, PROSE, RUSSIAN
from tests.projects import cli, cli_in_process, replace_in, write
from tests.summaries import with_summaries

TINY = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


class Hub(BaseHTTPRequestHandler):
    files = {"a/m": ["model.safetensors"], "a/m-GGUF": ["m-f16.gguf", "m-q4_k_m.gguf", "mmproj-q4_k_m.gguf"]}  # noqa: RUF012

    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"ETag": '"e"', "X-Repo-Commit": "0" * 40, "Content-Length": len(self.path)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        if "/resolve/" in self.path:
            self.do_HEAD()
            self.wfile.write(self.path.encode())
            return
        name = self.path.removeprefix("/api/models/").partition("?")[0]
        self.send_response(200 if name in self.files else 404)
        self.end_headers()
        self.wfile.write(
            json.dumps({"id": name, "siblings": [{"rfilename": f} for f in self.files.get(name, ())]}).encode()
        )


def test_the_publishers_gguf_is_preferred_and_needs_no_network_the_second_time(tmp_path):
    program = (
        "from onward.models.embedded.fetch import *\n"
        "print(gguf_file('a/m', Progress()).read_text(), gguf_file('a/m-GGUF:F16', Progress()).read_text())"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "XDG_CACHE_HOME": str(tmp_path),
            "HOME": str(tmp_path),
        }
        first = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
        hub.shutdown()
    assert first.split() == ["/a/m-GGUF/resolve/main/m-q4_k_m.gguf", "/a/m-GGUF/resolve/main/m-f16.gguf"]
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == first


def test_a_file_or_a_checkpoint_that_llama_cpp_cannot_use_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write(
        tmp_path, {"bad.gguf": "not a model", "other/config.json": '{"model_type": "t5"}', "other/tokenizer.json": "{}"}
    )
    with pytest.raises(OnwardError, match="cannot load"):
        Agent(f"local:{tmp_path}/bad.gguf").run("Greet.")
    with pytest.raises(UsageError, match="converts only SmolLM2-family"):
        Agent(f"local:{tmp_path}/other").run("Greet.")


@pytest.mark.slow
def test_a_converted_model_makes_sense_is_closed_to_others_and_stops():
    options, others = {"temperature": 0, "threads": 1, "slots": 2}, set(psutil.Process().children())
    with pytest.raises(UsageError, match="slots is 0"):
        Agent(TINY, model_options={"slots": 0}).run("Greet.")
    with open_model(ModelSettings(model=TINY, model_options=options), 1000, Progress()) as model:
        assert (model.info.slots, model.info.window) == (2, 2286)
        reply = model.reply(Request((Message("user", "What is the capital of France?"),), max_tokens=20))
        assert "Paris" in reply.message.text
        assert reply.usage.input_tokens > reply.usage.output_tokens > 0
        assert not model.info.native_tools
        with pytest.raises(ContextOverflow):
            model.reply(Request((Message("user", "word " * 7000),)))
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{model.chat.openai_api_base}/chat/completions", b"{}")
    assert set(psutil.Process().children()) <= others


@pytest.mark.slow
def test_memory_is_taken_for_no_more_context_than_the_model_has():
    """Its 8,192 tokens take 0.15 GB, and the default ceiling's would take 0.8 GB."""
    others = set(psutil.Process().children())
    with open_model(ModelSettings(model=TINY, model_options={"threads": 1}), 32_000, Progress()):
        (server,) = set(psutil.Process().children()) - others
        assert server.memory_info().rss < 0.5e9


@pytest.mark.slow
def test_the_example_runs_to_an_end_with_a_real_model(tmp_path):
    """The tiny model is too weak to be held to a gain. benchmarks/demo.py measures that with the default one."""
    example = shutil.copytree(Path(__file__).parents[2] / "examples/speedup", tmp_path / "speedup")
    replace_in(example / "bench.py", "80_000", "20_000")
    done = cli("optimize", example, "--model", TINY, "--model-option", "threads=1", "--experiments", 2, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["status"], len(report["experiments"])) == ("finished", 2)
    assert report["usage"]["output_tokens"] > 0


@pytest.mark.slow
def test_the_ceiling_holds_under_a_real_tokenizer_as_the_text_changes_its_kind(provider):
    source = Path(inspect.getfile(Agent)).read_text()
    kinds = [PROSE * 60, CHINESE * 60, source, JAPANESE * 60, " ".join(str(7**n) for n in range(60)), RUSSIAN * 60]

    def read(kind: int) -> str:
        return kinds[kind]

    with open_model(ModelSettings(model=TINY, model_options={"threads": 1}), 1000, Progress()) as model:
        client = model.chat.root_client
        url = str(client.base_url).replace("/v1/", "/tokenize")

        def count(text):
            return len(client.post(url, body={"content": text}, cast_to=object)["tokens"])

        assert all(text_tokens(text) >= count(text) for text in kinds[:4])
        provider.tokenize = count
        moves = [call("read", kind=kind) for kind in range(len(kinds)) for _ in range(7)]
        provider.script = with_summaries([*moves, "Read."])
        assert Agent(tools=[read], context_tokens=4000, **provider.flags("anthropic")).run("Read.").answer == "Read."
    assert max(provider.counts) <= 4000


@pytest.mark.slow
def test_energy_from_cpu_time_is_called_an_estimate(monkeypatch):
    monkeypatch.setattr(calibrate, "IDLE_SECONDS", 0.5)
    monkeypatch.setattr(calibrate, "SAMPLE_SECONDS", 0.2)
    flags = "--model", TINY, "--model-option", "threads=1"
    done = cli_in_process("energy", "calibrate", "--watts", 8, "--context-tokens", 500, *flags, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["per_output_token"] > json.loads(done.stdout)["per_cached_token"]
    result = Agent(TINY, model_options={"threads": 1, "max_tokens": 5}).run("Greet.")
    assert "J (estimated)." in cli_in_process("show", result.run).stdout
