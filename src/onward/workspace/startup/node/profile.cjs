// Profiles the Node process that it is loaded into, for _onward_profiler.py: its time, its calls or its memory.
// V8 does the work. A thread of ours interrupts the program when its time is up, and to look for the peak of memory.
"use strict";

const fs = require("fs");
const path = require("path");
const { Session } = require("inspector");
const { SourceMap } = require("module");
const { fileURLToPath, pathToFileURL } = require("url");
const { Worker, isMainThread, threadId, workerData } = require("worker_threads");

const { ONWARD_PROFILER: folder, ONWARD_PROFILER_MODE: mode } = process.env;
const until = Number(process.env.ONWARD_PROFILER_UNTIL) * 1000;
const microseconds = Number(process.env.ONWARD_PROFILER_INTERVAL);
const HARNESS = /node_modules\/[^/]*(bench|mitata)[^/]*\//;
const PSEUDO = { __proto__: null, "(garbage collector)": "(garbage collection)", "(idle)": "(waiting)", "(program)": "(node itself)" };
const READS_TO_TRACE = 2000;
const hrtime = process.hrtime.bigint;

const session = new Session();
const numbers = new Map();
const scripts = new Map();
const window = [];

function post(method, parameters) {
  let result;
  session.post(method, parameters, (_, answer) => (result = answer));
  return result;
}

function pathOf(url) {
  return url.startsWith("file:") ? fileURLToPath(url) : url;
}

function numberOf(...frame) {
  const key = JSON.stringify(frame);
  if (!numbers.has(key)) numbers.set(key, numbers.size);
  return numbers.get(key);
}

/** Asked only at the end, since the debugger slows the program. It knows code that was compiled in memory too. */
function learnScripts() {
  session.on("Debugger.scriptParsed", ({ params }) => scripts.set(params.scriptId, { ...params }));
  post("Debugger.enable");
}

function sourceOf(script) {
  return (script.source ??= post("Debugger.getScriptSource", { scriptId: script.scriptId })?.scriptSource ?? "");
}

function mapOf(script) {
  if (script.map === undefined) {
    script.map = null;
    try {
      const own = pathToFileURL(pathOf(script.url));
      const inline = script.sourceMapURL.match(/^data:[^,]*base64,(.*)/s);
      const at = inline ? own : new URL(script.sourceMapURL, own);
      const payload = JSON.parse(inline ? Buffer.from(inline[1], "base64") : fs.readFileSync(at));
      const base = path.resolve(path.dirname(fileURLToPath(at)), payload.sourceRoot ?? "");
      payload.sources = payload.sources.map((each) => path.resolve(base, pathOf(each).replace(/^webpack:\/\/[^/]*\//, "")));
      script.map = new SourceMap(payload);
    } catch {} // It has no map, or a broken one.
  }
  return script.map;
}

/** `line` counts from 1, and is 0 if it is unknown. V8 counts a function's own position from 0. */
function frame({ functionName, scriptId, url, lineNumber, columnNumber }, line = 0) {
  const name = PSEUDO[functionName] ?? (functionName || (lineNumber + columnNumber ? "(anonymous)" : "<module>"));
  const script = scripts.get(scriptId);
  const map = script?.sourceMapURL && !url.includes("/node_modules/") && mapOf(script);
  const start = map && map.findEntry(lineNumber, columnNumber);
  if (!start?.originalSource) return numberOf(pathOf(url), name, lineNumber + 1, line);
  const text = (script.lines ??= sourceOf(script).split("\n"))[line - 1] ?? "";
  const place = text.length < 500 && line ? map.findEntry(line - 1, text.search(/\S|$/)) : {};
  const original = place.originalSource === start.originalSource ? place.originalLine + 1 : 0;
  return numberOf(start.originalSource, name, start.originalLine + 1, original);
}

/** Notes when the benchmark first and last read a clock. To find who reads it is slow, so that ends at the first. */
function watchClocks() {
  const files = new Set(fs.readFileSync(`${folder}/harness`, "utf8").split("\0"));
  let traced = 0;
  const isHarness = (clock) => {
    const caller = {};
    const prepare = Error.prepareStackTrace;
    Error.prepareStackTrace = (_, sites) => pathOf(sites[0]?.getFileName() ?? "");
    Error.captureStackTrace(caller, clock);
    const file = caller.stack;
    Error.prepareStackTrace = prepare;
    return files.has(file) || HARNESS.test(file);
  };
  const watch = (owner, name) => {
    const read = owner[name];
    const clock = function (...given) {
      if (window.length || (traced++ < READS_TO_TRACE && isHarness(clock))) {
        window[1] = Number(hrtime()) / 1e9;
        window[0] ??= window[1];
      }
      return read.apply(this, given);
    };
    owner[name] = Object.assign(clock, read);
  };
  watch(process.hrtime, "bigint");
  watch(process, "hrtime");
  watch(process, "cpuUsage");
  watch(require("perf_hooks").performance, "now");
  watch(Date, "now");
  watch(console, "time");
  watch(console, "timeEnd");
}

/** The threads that Node starts with. V8 compiles and collects on them, where its profiler does not look. */
const threads = isMainThread && process.platform === "linux" ? fs.readdirSync("/proc/self/task") : [];

/** The CPU seconds of the main thread, and of those others. */
function threadSeconds() {
  const seconds = [0, 0];
  for (const id of threads) {
    try {
      seconds[Number(id !== String(process.pid))] += parseInt(fs.readFileSync(`/proc/self/task/${id}/schedstat`, "utf8")) / 1e9;
    } catch {} // It has ended, or the kernel keeps no such figures.
  }
  return seconds;
}

const time = {
  start() {
    watchClocks();
    post("Profiler.enable");
    post("Profiler.setSamplingInterval", { interval: microseconds });
    post("Profiler.start");
    this.began = Number(hrtime()) / 1e9;
    this.before = threadSeconds();
  },
  finish() {
    const ended = Number(hrtime()) / 1e9;
    const [foreground, background] = threadSeconds().map((each, at) => Math.max(each - this.before[at], 0));
    const { nodes, samples, timeDeltas, startTime, endTime } = post("Profiler.stop").profile;
    learnScripts();
    const byId = new Map(nodes.map((node) => [node.id, node]));
    for (const node of nodes) for (const child of node.children ?? []) byId.get(child).parent = node;
    const above = (node) => (node.above ??= node.parent?.parent ? [frame(node.parent.callFrame), ...above(node.parent)] : []);
    // V8 says how often each line of a node was hit, but not when. Its samples take those lines in turn.
    const lineOf = (node) => {
      node.lines ??= (node.positionTicks ?? []).flatMap(({ line, ticks }) => Array(ticks).fill(line));
      return node.lines[((node.taken = (node.taken ?? 0) + 1) * 7919) % node.lines.length] ?? 0;
    };
    // A long gap means that the machine was busy, so each sample counts the same.
    const weight = [...timeDeltas].sort((a, b) => a - b)[timeDeltas.length >> 1] / 1e6;
    let moment = process.platform === "linux" ? startTime / 1e6 : ended - (endTime - startTime) / 1e6;
    const taken = samples.flatMap((id, at) => {
      const node = byId.get(id);
      moment += timeDeltas[at] / 1e6;
      if (moment < this.began || moment > ended || (!isMainThread && node.callFrame.functionName === "(idle)")) return [];
      return [[moment, weight, [frame(node.callFrame, lineOf(node)), ...above(node)]]];
    });
    return { samples: taken, window, foreground, background };
  },
};

const calls = {
  start() {
    post("Profiler.enable");
    post("Profiler.startPreciseCoverage", { callCount: true, detailed: false });
  },
  finish() {
    const covered = post("Profiler.takePreciseCoverage").result;
    learnScripts();
    const own = covered.filter(({ scriptId, url }) => scripts.has(scriptId) && !/^node:|^$|\/node_modules\//.test(url));
    const counted = own.flatMap(({ scriptId, url, functions }) => {
      const source = sourceOf(scripts.get(scriptId));
      let [lineNumber, lineStart] = [0, 0];
      functions.sort((a, b) => a.ranges[0].startOffset - b.ranges[0].startOffset);
      return functions.map(({ functionName, ranges: [{ startOffset, count }] }) => {
        for (let end; (end = source.indexOf("\n", lineStart)) >= 0 && end < startOffset; lineNumber++) lineStart = end + 1;
        return [frame({ functionName, scriptId, url, lineNumber, columnNumber: startOffset - lineStart }), null, count, 0];
      });
    });
    return { calls: counted };
  },
};

const memory = {
  most: 0,
  start() {
    post("HeapProfiler.startSampling", { samplingInterval: 16384 });
  },
  look() {
    const used = require("v8").getHeapStatistics().used_heap_size;
    if (used > this.most * 1.05) [this.most, this.head] = [used, post("HeapProfiler.getSamplingProfile").profile.head];
  },
  finish() {
    this.look();
    learnScripts();
    const below = (node, above) => {
      const stack = [frame(node.callFrame), ...above];
      return [[0, node.selfSize, stack], ...node.children.flatMap((child) => below(child, stack))];
    };
    return { held: this.head.children.flatMap((child) => below(child, [])).filter(([, size]) => size) };
  },
};

function profile(profiler) {
  let isOver = false;
  const finish = () => {
    if (isOver) return;
    isOver = true;
    const parts = profiler.finish();
    const frames = [...numbers.keys()].map((key) => JSON.parse(key));
    const program = path.basename(process.argv[1] ?? "node");
    const file = `${folder}/${process.pid}-${threadId}-${hrtime()}`;
    fs.writeFileSync(file, JSON.stringify({ program, frames, ...parts }));
    fs.renameSync(file, `${file}.json`);
  };
  // So that `NODE_OPTIONS=... node` in a script of package.json is profiled too.
  if (!process.env.PATH?.includes(`${folder}/bin`)) process.env.PATH = `${folder}/bin:${process.env.PATH}`;
  if (isMainThread) {
    const interrupted = () => (Date.now() >= until ? finish() : isOver || profiler.look?.());
    Object.defineProperty(globalThis, Symbol.for("onward.profile"), { value: interrupted });
    new Worker(__filename, { workerData: { onwardProfile: true }, env: { ...process.env, NODE_OPTIONS: "" }, execArgv: [] }).unref();
  }
  process.on("exit", finish);
  session.connect();
  profiler.start();
}

function interrupt() {
  const main = new Session();
  main.connectToMainThread();
  main.post("Runtime.evaluate", { expression: 'globalThis[Symbol.for("onward.profile")]()' }, () => {
    main.disconnect();
    setTimeout(interrupt, mode === "memory" ? 2 : 100);
  });
}

if (workerData?.onwardProfile) {
  setTimeout(interrupt, mode === "memory" ? 0 : until - Date.now());
  setInterval(() => {}, 2 ** 30); // An answer that is awaited does not keep a thread alive.
} else if (folder) {
  profile({ time, calls, memory }[mode]);
}
