// Onward's hooks for OpenCode, written by `onward install --hooks`. `onward install --hooks --undo` removes this file.
import { execFile } from "node:child_process";

const [program, ...args] = COMMAND;
const tools = new RegExp(MATCHER);

// If Onward fails in any way, the answer is empty and the call goes as it is.
const ask = (event) =>
  new Promise((resolve) => {
    const child = execFile(program, args, { timeout: 10000, maxBuffer: 64 << 20 }, (_, answer) => resolve(answer));
    child.stdin.on("error", () => {}).end(JSON.stringify(event));
  })
    .then((answer) => JSON.parse(answer).hookSpecificOutput ?? {})
    .catch(() => ({}));

export const Onward = async ({ directory }) => {
  const running = new Set();
  let turn = 0;
  let queue = Promise.resolve(); // OpenCode does not wait for `event`, and the next call must come after a failure.
  const send = (name, { sessionID, tool }, input, outcome) => {
    const place = { session_id: sessionID, cwd: directory, prompt_id: `${process.pid}-${turn}` };
    const event = { hook_event_name: name, ...place, tool_name: tool, tool_input: input, ...outcome };
    return (queue = queue.then(() => ask(event)));
  };
  return {
    "chat.message": async () => void turn++,
    "tool.execute.before": async (call, { args }) => {
      if (!tools.test(call.tool)) return;
      const answer = await send("PreToolUse", call, args);
      if (answer.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
      running.add(call.callID);
      if (!answer.updatedInput) return;
      for (const key of Object.keys(args)) delete args[key]; // The tool gets this very object.
      Object.assign(args, answer.updatedInput);
    },
    "tool.execute.after": async (call, result) => {
      if (!running.delete(call.callID) || !result) return;
      const [isShell, exit] = [call.tool === "bash", result.metadata?.exit];
      const answer = await (isShell && exit !== 0
        ? send("PostToolUseFailure", call, call.args, { error: result.output, is_interrupt: exit == null })
        : send("PostToolUse", call, call.args, { tool_response: { stdout: isShell ? result.output : "" } }));
      if (answer.additionalContext) result.output += `\n${answer.additionalContext}`;
    },
    event: async ({ event }) => {
      const part = event.properties?.part;
      if (part?.state?.status !== "error" || !running.delete(part.callID)) return;
      const { input, error } = part.state;
      const wasStopped = part.tool === "bash" || /^The user (rejected|has specified)|aborted/.test(error);
      await send("PostToolUseFailure", part, input, { error, is_interrupt: wasStopped });
    },
  };
};
