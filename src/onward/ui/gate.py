"""Keeps out other sites, and other users of the machine.

The key is the start of every path. A cookie would also go to whatever else listens on this host.
"""

import secrets

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


async def guard(key: str, request: Request, go_on: RequestResponseEndpoint) -> Response:
    refusal = _refusal(key, request)
    response = PlainTextResponse(f"{refusal}\n", 403) if refusal else await go_on(request)
    response.headers.update(_HEADERS)
    return response


def _refusal(key: str, request: Request) -> str | None:
    host = request.headers.get("host", "")
    if host not in _HOSTS and host.rpartition(":")[0] not in _HOSTS:  # Any port, since a tunnel may change it.
        return "The dashboard answers only as 127.0.0.1 or localhost. From another machine, use `ssh -L`."
    if not secrets.compare_digest(request.scope["path"][1:].partition("/")[0].encode(), key.encode()):
        return "Open the address that `onward ui` printed. It is new at each start."
    if request.method not in ("GET", "HEAD") and request.headers.get("origin") != f"http://{host}":
        return "Only the dashboard's own pages can make changes."
    return None
