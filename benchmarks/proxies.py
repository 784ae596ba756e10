"""A proxy in a process of its own, as its users run it."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path


class ServerProcess:
    """`arguments` follow `python -m`, and `--port` follows them. `folder` is its home."""

    def __init__(self, arguments, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [sys.executable, "-m", *arguments, "--port", str(self.port)]
        own = {"HOME": str(folder), "ONWARD_HOME": f"{folder}/onward", "HEADROOM_OFFLINE": "1"}
        passed = ("PATH", "TIKTOKEN_CACHE_DIR", "HF_HOME")  # Where headroom finds what it would otherwise download.
        self._environment = {name: os.environ[name] for name in passed if name in os.environ} | own
        self.log = Path(folder, "log")

    def __enter__(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stdout=log, stderr=log)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.05)
        raise RuntimeError(f"{self._command} has ended: {self.log.read_text()[-2000:]}")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def kill_and_restart(self):
        self.__exit__()
        self.__enter__()
