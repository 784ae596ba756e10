"""The child process that holds the model. Its settings arrive on stdin, and it ends when stdin closes.

A process of its own keeps llama.cpp's logs and crashes away from the run.
"""

import json
import os
import sys

import xllamacpp


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.n_ctx = settings["context"] * settings["slots"]
    params.n_parallel = settings["slots"]
    params.kv_unified = True  # With a cache each, only neighbouring slots share a batch.
    params.cache_idle_slots = False  # There is room for all, so none needs to be moved out.
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.cache_ram_mib = 1024
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [settings["key"]]  # Otherwise any web page could use the server: its CORS is open.
    params.ui = False
    params.verbosity = 0
    server = xllamacpp.Server(params)
    print("listening", server.listening_address, flush=True)
    sys.stdin.read()
    os._exit(0)  # A clean shutdown would wait for a reply that nobody wants any more.


if __name__ == "__main__":
    main()
