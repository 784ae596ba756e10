"""A coding agent that follows a script: `scripted_agent.py MODE FOLDER`. It speaks ACP, or one of the headless modes.

FOLDER has `moves.json`, with one move for each prompt, and gets `turns.jsonl`. A move may have:
`sh`, a command to run; `say`, its answer; `fail`, an error to end with; `asks`, permissions to request; `context`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

MODE, FOLDER = sys.argv[1], Path(sys.argv[2])
INPUT, CACHED, OUTPUT, COST = 1000, 600, 50, 0.25


def play(prompt, conversation):
    log, moves = FOLDER / "turns.jsonl", json.loads((FOLDER / "moves.json").read_text())
    number = len(log.read_text().splitlines()) if log.exists() else 0
    with log.open("a") as file:
        file.write(json.dumps({"prompt": prompt, "conversation": conversation, "arguments": sys.argv[3:]}) + "\n")
    return moves[number] if number < len(moves) else {"say": "I have no more ideas."}


def act(move):
    """The command finds the agent's process in $AGENT, and the script's folder in $FOLDER."""
    env = os.environ | {"AGENT": str(os.getpid()), "FOLDER": str(FOLDER)}
    subprocess.run(["bash", "-c", move.get("sh", "")], env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr)


def emit(**event):
    print(json.dumps(event), flush=True)


def plain():
    move = play(sys.stdin.read(), os.urandom(4).hex())
    act(move)
    print(move.get("say", ""))
    sys.exit(move.get("fail"))


def claude():
    conversation = os.urandom(4).hex()
    for turns, line in enumerate(sys.stdin, 1):
        move = play(json.loads(line)["message"]["content"], conversation)
        act(move)
        usage = {"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED, "output_tokens": 1}
        content = [{"type": "text", "text": move.get("say", "")}]
        emit(type="assistant", message={"id": str(turns), "model": "scripted", "content": content, "usage": usage})
        if "resets_at" in move:
            emit(type="rate_limit_event", rate_limit_info={"status": "rejected", "resetsAt": move["resets_at"]})
        totals = {"inputTokens": INPUT - CACHED, "cacheReadInputTokens": CACHED, "outputTokens": OUTPUT}
        totals = {"scripted": {name: each * turns for name, each in totals.items()}}
        emit(
            type="result",
            is_error="fail" in move,
            result=move.get("fail"),
            total_cost_usd=COST * turns,
            modelUsage=totals,
        )


def codex():
    thread = sys.argv[sys.argv.index("resume") + 1] if "resume" in sys.argv else os.urandom(4).hex()
    move = play(sys.stdin.read(), thread)
    turns = (FOLDER / "turns.jsonl").read_text().count(f'"conversation": "{thread}"')
    emit(type="thread.started", thread_id=thread)
    act(move)
    if "fail" in move:
        emit(type="turn.failed", error={"message": move["fail"]})
        sys.exit(1)
    emit(type="item.completed", item={"type": "agent_message", "text": move.get("say", "")})
    totals = {"input_tokens": INPUT, "cached_input_tokens": CACHED, "output_tokens": OUTPUT}
    emit(type="turn.completed", usage={name: each * turns for name, each in totals.items()})


def protocol():
    import asyncio

    import acp
    from acp import schema

    class Agent:
        cost = 0.0

        def on_connect(self, client):
            self.client, self.cancelled = client, asyncio.Event()

        async def initialize(self, protocol_version, **_):
            return schema.InitializeResponse(protocol_version=protocol_version)

        async def new_session(self, cwd, **_):
            if (FOLDER / "logged out").exists():
                raise acp.RequestError.auth_required()
            assert os.path.samefile(cwd, ".")
            return schema.NewSessionResponse(session_id=os.urandom(4).hex())

        async def cancel(self, session_id, **_):
            self.cancelled.set()

        async def prompt(self, session_id, prompt, **_):
            move = play(prompt[0].text, session_id)
            self.cost += move.get("cost", COST)
            usage = schema.Usage(total_tokens=INPUT + OUTPUT, output_tokens=OUTPUT, cached_read_tokens=CACHED)
            cost = schema.Cost(amount=self.cost, currency="USD")
            for update in (
                schema.ToolCallStart(tool_call_id="1", title=move.get("sh", "Think"), kind="execute"),
                schema.SessionUpdateTokenUsage(usage=usage),
                schema.UsageUpdate(used=move.get("context", INPUT), size=10**6, cost=cost),
            ):
                await self.client.session_update(session_id, update)
            answers = [await self.ask(session_id, kind, path) for kind, path in move.get("asks", ())]
            (FOLDER / "answers").write_text(" ".join(answers))
            await asyncio.to_thread(act, move)
            if move.get("until_cancelled"):
                await self.cancelled.wait()
                return schema.PromptResponse(stop_reason="cancelled")
            if "fail" in move:
                raise acp.RequestError(move.get("code", -32603), move["fail"])
            text = schema.TextContentBlock(text=move.get("say", ""))
            await self.client.session_update(session_id, schema.AgentMessageChunk(content=text))
            return schema.PromptResponse(stop_reason="end_turn")

        async def ask(self, session_id, kind, path):
            kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
            options = [schema.PermissionOption(option_id=each, name=each, kind=each) for each in kinds]
            call = schema.ToolCallUpdate(tool_call_id="2", kind=kind, locations=[schema.ToolCallLocation(path=path)])
            answer = await self.client.request_permission(session_id=session_id, tool_call=call, options=options)
            return answer.outcome.option_id

    asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))


{"plain": plain, "claude": claude, "codex": codex, "protocol": protocol}[MODE]()
