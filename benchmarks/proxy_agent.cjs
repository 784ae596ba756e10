// The plain tool loop on OpenAI's JavaScript SDK, streamed. It takes its base URL and key from the usual variables.
const OpenAI = require("openai");

const { system, task, logs } = JSON.parse(require("fs").readFileSync(0, "utf8"));
const client = new OpenAI({ maxRetries: 10 });
const parameters = { type: "object", properties: { number: { type: "integer" } } };
const tools = [{ type: "function", name: "read_log", parameters, strict: false }];

async function main() {
  const input = [{ role: "user", content: task }];
  for (;;) {
    let reply;
    for await (const event of await client.responses.create({ model: "gpt-5.6", instructions: system, input, tools, stream: true })) {
      if (event.type === "response.completed") reply = event.response;
    }
    input.push(...reply.output);
    const calls = reply.output.filter((item) => item.type === "function_call");
    if (calls.length === 0) return console.log(reply.output.at(-1).content[0].text);
    for (const call of calls) {
      input.push({ type: "function_call_output", call_id: call.call_id, output: logs[JSON.parse(call.arguments).number] });
    }
  }
}

main();
