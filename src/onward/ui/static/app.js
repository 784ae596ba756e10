// Keeps the page up to date, and gives it keys and a theme. Everything else works without it.
"use strict";

const LEAST_PAUSE = 1500;
const root = document.documentElement;
root.dataset.theme = localStorage.theme ?? "";

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
}

function moveFocus(direction) {
  const links = [...document.querySelectorAll("main tbody .wide > a, main h3 > a")];
  const row = document.activeElement.closest("tr, article");
  const current = links.findIndex((link) => row?.contains(link));
  const next = current < 0 ? links.find((link) => link.getBoundingClientRect().top >= 0) : links[current + direction];
  next?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  if (event.altKey && /\w/.test(event.key)) return; // Some keyboards need Alt for brackets.
  const direction = { j: 1, k: -1 }[event.key];
  if (direction) moveFocus(direction);
  else document.querySelector(`[data-key="${CSS.escape(event.key)}"]`)?.click();
}

// Replaces a section, and leaves the reader where they were in it.
function replace(old, fresh) {
  for (const { id } of old.querySelectorAll("details[id][open]")) fresh.querySelector(`#${id}`)?.toggleAttribute("open");
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  old.replaceWith(fresh);
  if (!focused) return;
  const name = (each) => each.id || each.getAttribute("href") || each.getAttribute("formaction") || each.textContent;
  const twin = [...fresh.querySelectorAll(focused.tagName)].find((each) => name(each) === name(focused));
  if (twin?.matches("input")) twin.value = focused.value;
  twin?.focus({ preventScroll: true });
}

// `served` has each section as the server last sent it. One that holds a selection waits; returns whether none did.
function merge(page, served) {
  const main = document.querySelector("main");
  const sections = [...page.querySelector("main").children];
  const selection = getSelection();
  let previous = null;
  let whole = true;
  for (const old of [...main.children]) if (!sections.some(({ id }) => id === old.id)) old.remove();
  for (const fresh of sections) {
    const [old, html] = [document.getElementById(fresh.id), fresh.outerHTML];
    if (old && served.get(fresh.id) !== html && !selection.isCollapsed && selection.containsNode(old, true)) {
      whole = false;
    } else if (!old || served.get(fresh.id) !== html) {
      if (old) replace(old, fresh);
      else if (previous) previous.after(fresh);
      else main.prepend(fresh);
      served.set(fresh.id, html);
    }
    previous = document.getElementById(fresh.id);
  }
  document.title = page.title;
  return whole;
}

async function follow() {
  const light = document.getElementById("live");
  const served = new Map([...document.querySelector("main").children].map((each) => [each.id, each.outerHTML]));
  let version = document.body.dataset.version;
  let pause = LEAST_PAUSE;
  light.hidden = !version;
  while (version) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const start = performance.now();
    const response = await fetch(location.href, { headers: { "if-none-match": version } }).catch(() => null);
    const html = response?.headers.has("etag") && (await response.text().catch(() => ""));
    if (html && merge(new DOMParser().parseFromString(html, "text/html"), served)) version = response.headers.get("etag");
    const live = Boolean(html) || response?.status === 304;
    if (live === light.classList.contains("lost")) light.textContent = live ? "Live" : "Not updating";
    light.classList.toggle("lost", !live);
    // Drawing a page takes CPU time from the run's measurements, so it gets a twentieth at most.
    pause = Math.min(Math.max(LEAST_PAUSE, 20 * (performance.now() - start)), 30_000);
  }
}

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  addEventListener("keydown", onKey);
  follow();
});
