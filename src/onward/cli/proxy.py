"""`onward proxy`."""

import gc
import logging
import sys
from typing import Annotated

from onward.cli.options import option


def command(
    upstream: Annotated[str, option("The provider's base URL, as its SDK takes it.", "URL")],
    port: Annotated[int, option("On 127.0.0.1. Default: 7684; 0 for any that is free.", "N")] = 7684,
    context_tokens: Annotated[int, option("The ceiling on each prompt. Default: 32,000.", "N")] = 32_000,
    summary_model: Annotated[
        str | None, option("The provider's model for summaries, or `none`. Default: each request's own.", "NAME")
    ] = None,
) -> None:
    """Give any agent working memory: make this its base URL, and change nothing else.

    It keeps each prompt under the ceiling, and answers the model's `recall` itself. The agent sends its own key.

    \b
    onward proxy --upstream https://api.openai.com/v1
    onward proxy --upstream https://api.anthropic.com
    """
    from onward.cli.display import Display
    from onward.servers.proxy.server import opened

    with opened(upstream, port, context_tokens, summary_model, Display()) as proxy:
        print(f"OPENAI_BASE_URL={proxy.url}/v1\nANTHROPIC_BASE_URL={proxy.url}", flush=True)
        ceiling = f"Prompts go to {proxy.upstream.shown} with at most {context_tokens:,} tokens"
        print(f"{ceiling}, until you press Ctrl-C.", file=sys.stderr)
        for name in ("uvicorn.error", "asyncio"):  # They would print a traceback for each call that Ctrl-C cuts short.
            logging.getLogger(name).addFilter(lambda _: not proxy.server.should_exit)
        gc.freeze()  # A full collection would stall a call to look at the libraries' objects.
        proxy.serve()
