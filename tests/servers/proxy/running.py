"""The proxy in a thread, and what its tests share."""

import threading
from contextlib import contextmanager

import anthropic
import openai
import pytest

from onward.progress import Progress
from onward.servers.proxy.server import opened
from onward.testing import call
from tests.sdk_agents import AGENTS

CEILING = 4000
TASK = "Read every page."
KEY = "sk-test-0123456789abcdefghij"
ASK = call("recall", query="key of vault3")
SDK_ERRORS = (openai.APIError, anthropic.APIError)
HI = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}]}
each_api = pytest.mark.parametrize("api", AGENTS)
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@contextmanager
def running(upstream, ceiling=CEILING, summary_model=None, port=0):
    with opened(upstream, port, ceiling, summary_model, Progress()) as proxy:
        (thread := threading.Thread(target=proxy.serve)).start()
        proxy.server.config.timeout_graceful_shutdown = 0.01
        try:
            yield proxy.url
        finally:
            proxy.server.should_exit = True
            thread.join()


def pages(first, last):
    return [call("page", number=number) for number in range(first, last + 1)]
