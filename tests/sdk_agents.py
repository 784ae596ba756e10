"""The plain tool loop on each official SDK, as its documentation writes it. None of them knows of Onward."""

import json

import anthropic
import openai

SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "page", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "page", "parameters": SCHEMA}],
    "anthropic": [{"name": "page", "input_schema": SCHEMA}],
}
MARK = {"cache_control": {"type": "ephemeral"}}


def page(number, size=1500):
    filler = "lorem ipsum " * (size // 24)
    return f"page {number} {filler}\nThe key of vault{number} is K{number * 7919}.\n{filler}"


def step(api, number, *results):
    """A reply that makes a call for each of `results`, and those."""
    ids, asked = [f"c{number}_{at}" for at in range(len(results))], {"number": number}
    function = {"name": "page", "arguments": json.dumps(asked)}
    answered = list(zip(ids, results, strict=True))
    if api == "chat":
        calls = [{"id": id, "type": "function", "function": function} for id in ids]
        given = [{"role": "tool", "tool_call_id": id, "content": each} for id, each in answered]
        return [{"role": "assistant", "content": None, "tool_calls": calls}, *given]
    if api == "responses":
        calls = [{"type": "function_call", "id": f"fc_{id}", "call_id": id, **function} for id in ids]
        given = [{"type": "function_call_output", "call_id": id, "output": each} for id, each in answered]
        return [{"type": "reasoning", "id": f"rs_{number}", "summary": []}, *calls, *given]
    calls = [{"type": "tool_use", "id": id, "name": "page", "input": asked} for id in ids]
    given = [{"type": "tool_result", "tool_use_id": id, "content": each} for id, each in answered]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": given}]


class SdkAgent:
    """`url` is a server's root. `functions` are its tools by name."""

    def __init__(self, url, key="none", stream=False, functions=None, system="Be brief."):
        self.stream, self.functions, self.system = stream, functions or {"page": page}, system
        self.history, self.replies, self.options = [], [], {}
        self.client = self.connect(url, key)

    def connect(self, url, key):
        return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)

    def say(self, content):
        self.history.append({"role": "user", "content": content})
        return self.go_on()

    def go_on(self):
        while (answer := self.step()) is None:
            pass
        return answer


class ChatAgent(SdkAgent):
    def step(self):
        tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in self.functions]
        messages = [{"role": "system", "content": self.system}, *self.history]
        request = {"model": "gpt-4o", "messages": messages, "tools": tools, **self.options}
        if self.stream:
            with self.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
                reply = stream.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**request)
        self.replies.append(reply)
        self.history.append(message := reply.choices[0].message)
        for call in message.tool_calls or ():
            result = self.functions[call.function.name](**json.loads(call.function.arguments))
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return None if message.tool_calls else message.content


class ResponsesAgent(SdkAgent):
    def step(self):
        tools = [{"type": "function", "name": name, "parameters": SCHEMA, "strict": False} for name in self.functions]
        request = {"model": "gpt-5.6", "instructions": self.system, "tools": tools, **self.context(), **self.options}
        if self.stream:
            with self.client.responses.stream(**request) as stream:
                reply = stream.get_final_response()
        else:
            reply = self.client.responses.create(**request)
        self.replies.append(reply)
        self.note(reply)
        calls = [each for each in reply.output if each.type == "function_call"]
        for call in calls:
            result = self.functions[call.name](**json.loads(call.arguments))
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return None if calls else reply.output_text

    def context(self):
        return {"input": self.history, "store": False, "include": ["reasoning.encrypted_content"]}

    def note(self, reply):
        self.history += reply.output


class ChainedAgent(ResponsesAgent):
    """Leaves its history to the server."""

    def context(self):
        return {"input": self.history} | ({"previous_response_id": self.replies[-1].id} if self.replies else {})

    def note(self, reply):
        self.history = []


class AnthropicAgent(SdkAgent):
    """Moves a cache mark to its last block with each call."""

    def connect(self, url, key):
        return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)

    def step(self):
        *earlier, last = self.history
        *blocks, end = [{"type": "text", "text": text}] if isinstance(text := last["content"], str) else text
        messages = [*earlier, {"role": "user", "content": [*blocks, end | MARK]}]
        tools = [{"name": name, "input_schema": SCHEMA} for name in self.functions]
        request = {"model": "claude-sonnet-4-6", "max_tokens": 1000, "system": self.system, "tools": tools}
        if self.stream:
            with self.client.messages.stream(**request, messages=messages, **self.options) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.client.messages.create(**request, messages=messages, **self.options)
        self.replies.append(reply)
        self.history.append({"role": "assistant", "content": reply.content})
        results = [
            {"type": "tool_result", "tool_use_id": each.id, "content": self.functions[each.name](**each.input)}
            for each in reply.content
            if each.type == "tool_use"
        ]
        if not results:
            return "".join(each.text for each in reply.content if each.type == "text")
        self.history.append({"role": "user", "content": results})
        return None


AGENTS = {"chat": ChatAgent, "responses": ResponsesAgent, "chained": ChainedAgent, "anthropic": AnthropicAgent}
