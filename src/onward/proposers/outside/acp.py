"""A conversation over the Agent Client Protocol."""

import asyncio
import json
import logging
import math
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.connection import StreamDirection, StreamEvent
from anyio.from_thread import start_blocking_portal
from pydantic import ValidationError

from onward.journal.records import Usage
from onward.proposers.outside.launcher import ClientLauncher
from onward.proposers.outside.process import AgentProcess
from onward.proposers.outside.turn import TICK_SECONDS, Turn, Watch, since, tokens

_GRACE_SECONDS, _START_SECONDS = 3, 120
_LIMIT_CODES = (429, -32003, -32004)
_LOGIN_CODE = -32000
_ON_FILES = ("read", "search", "edit", "delete", "move")

logging.getLogger("acp").addHandler(logging.NullHandler())  # It logs a traceback for each update that is new to it.


@dataclass(frozen=True)
class Permissions:
    """Nobody is there to ask, so code answers. Nothing is allowed `always`, which the client would remember."""

    folder: Path
    confined: bool
    network: bool

    def allow(self, kind: str | None, paths: list[str]) -> bool:
        """Of the kind `other` are the tools of the user's MCP servers, which act beyond any sandbox.

        To switch modes `once` is to leave the planning mode, and go on asking.
        """
        if kind in _ON_FILES:
            return self.confined or all((self.folder / each).resolve().is_relative_to(self.folder) for each in paths)
        return kind in ("execute", "think", "switch_mode") or (kind == "fetch" and self.network)


class AcpConversation:
    """One process with one session. The SDK's event loop has a thread of its own, since the caller may run another."""

    def __init__(self, launcher: ClientLauncher, command: str, permissions: Permissions) -> None:
        self._permissions, self._held = permissions, ExitStack()
        self._process = AgentProcess(launcher, command)
        self._portal = self._held.enter_context(start_blocking_portal())
        self._pipes: list[asyncio.BaseTransport] = []
        self._connection: Any = None
        self._session, self._turn = "", Turn()
        self._kinds: dict[str, str | None] = {}
        self._total = self._before = Usage()
        self._gives_totals = False

    def ask(self, prompt: str, turn: Turn, watch: Watch) -> None:
        self._turn = turn
        self._process.thaw()
        task = self._portal.start_task_soon(self._prompt, prompt)
        while not wait([task], TICK_SECONDS).done:
            if reason := watch(turn):
                turn.cut_short = reason
                if self._session:  # It then reports what the turn has cost.
                    self._portal.start_task_soon(self._connection.cancel, self._session)
                    wait([task], _GRACE_SECONDS)
                self._process.close()
                return
        try:
            task.result()
        except acp.RequestError as error:
            known = "Rate limit. " * (error.code in _LIMIT_CODES)
            known += "Authentication required. " * (error.code == _LOGIN_CODE and "uthentication" not in str(error))
            turn.failure = f"said: {known}{error} {json.dumps(error.data) if error.data else ''}".strip()
        except TimeoutError:
            turn.failure = f"did not open a session within {_START_SECONDS} s. {self._process.errors[-500:]}"
        except (OSError, ValidationError):
            turn.failure = f"{self._process.ending()}. {self._process.errors[-500:]}"
        self._process.freeze()
        self._before = self._total

    def close(self) -> None:
        self._process.close()
        self._portal.call(self._disconnect)
        self._portal.call(self._portal.stop, True)
        self._held.close()

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        kind = tool_call.kind or self._kinds.get(tool_call.tool_call_id)
        is_allowed = self._permissions.allow(kind, [each.path for each in tool_call.locations or ()])
        chosen = next((each for each in options if each.kind == ("allow_once" if is_allowed else "reject_once")), None)
        if not (is_allowed and chosen):
            self._turn.act(f"Not permitted: {tool_call.title or kind}")
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        turn = self._turn
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                turn.say(text)
                turn.traffic += len(text)
            case schema.ToolCallStart():
                self._kinds[update.tool_call_id] = update.kind
                turn.act(update.title)
            case schema.SessionUpdateTokenUsage() if not self._gives_totals:
                turn.model = update.model or turn.model
                self._spend(replace(self._total + _usage(update.usage), cost_usd=self._total.cost_usd))
            case schema.UsageUpdate(cost=cost):
                turn.context_tokens = update.used
                self._gives_totals |= update.cumulative_usage is not None
                total = _usage(update.cumulative_usage) if update.cumulative_usage else self._total
                is_dollars = cost and cost.currency == "USD" and math.isfinite(cost.amount)
                self._spend(replace(total, cost_usd=cost.amount if cost and is_dollars else self._total.cost_usd))
                limit = (update.field_meta or {}).get("_claude/rateLimit") or {}
                turn.resets_at = limit.get("resetsAt") if limit.get("status") == "rejected" else turn.resets_at
        if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            turn.traffic += len(update.model_dump_json(include={"content", "raw_input"}))

    async def quota_status_update(self, pools: list[schema.QuotaPool], **_: Any) -> None:
        meters = (each for pool in pools for each in pool.meters if each.status == "exceeded")
        self._turn.resets_at = min((each.resets_at.timestamp() for each in meters if each.resets_at), default=None)

    async def _prompt(self, text: str) -> None:
        if not self._session:
            await asyncio.wait_for(self._open(), _START_SECONDS)
        response = await self._connection.prompt(session_id=self._session, prompt=[schema.TextContentBlock(text=text)])
        if response.stop_reason == "refusal":
            self._turn.failure = f"refused. {self._turn.text[-300:]}"

    async def _open(self) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        incoming, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), self._process.stdout)
        outgoing, flow = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), self._process.stdin
        )
        self._pipes = [incoming, outgoing]
        self._connection = acp.connect_to_agent(
            cast(acp.Client, self),  # It offers no files and no terminal: the agent has its own.
            asyncio.StreamWriter(outgoing, flow, None, loop),
            reader,
            use_unstable_protocol=True,
            observers=[self._observe],
        )
        session = schema.ClientSessionCapabilities(token_usage=schema.TokenUsageCapabilities())
        await self._connection.initialize(acp.PROTOCOL_VERSION, schema.ClientCapabilities(session=session))
        self._session = (await self._connection.new_session(cwd=str(self._permissions.folder))).session_id

    def _observe(self, event: StreamEvent) -> None:
        """Today's agents put a turn's tokens into its response, where the SDK's schema no longer has them."""
        result = event.message.get("result") if event.direction == StreamDirection.INCOMING else None
        if isinstance(result, dict) and "stopReason" in result and not self._turn.usage.total_tokens:
            with suppress(ValidationError):
                self._spend(self._total + _usage(schema.Usage.model_validate(result.get("usage"))))
            with suppress(LookupError, TypeError):
                self._turn.model = str(result["_meta"]["quota"]["model_usage"][0]["model"])

    def _spend(self, total: Usage) -> None:
        self._total, self._turn.usage = total, since(total, self._before)

    async def _disconnect(self) -> None:
        if self._connection:
            await self._connection.close()
        for each in self._pipes:
            each.close()


def _usage(reported: schema.Usage | schema.CumulativeUsage) -> Usage:
    """Agents differ in whether the input includes the cached tokens. The total always does."""
    output, read, written = (
        each or 0 for each in (reported.output_tokens, reported.cached_read_tokens, reported.cached_write_tokens)
    )
    return tokens(reported.total_tokens - output, read, written, output)
