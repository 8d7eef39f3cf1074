// @ts-check
// Live updates, streaming logs and keyboard shortcuts. The server renders every page; this only
// swaps in its new parts.

/** The least time between two loads of a page, in milliseconds. */
const PAUSE = 700;
/** Events, Pods and sets can change while no Application does. */
const IDLE = 10_000;
const LOG_LINES = 5000;

/** @param {number} milliseconds @returns {Promise<void>} */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @param {string} selector @param {ParentNode} [within] @returns {HTMLElement[]} */
const all = (selector, within = document) =>
  [...within.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);

/** What the page says of its connection to the server, and the class that it says it in. */
const CONNECTION = {
  live: { label: "Live", className: "good" },
  paused: { label: "Paused", className: "warn" },
  lost: { label: "Reconnecting…", className: "warn" },
};

/** @param {{label: string, className: string}} state */
function showConnection(state) {
  for (const element of all("#connection")) {
    if (element.textContent !== state.label) element.textContent = state.label;
    element.className = state.className;
  }
}

/**
 * Replaces a part's content, and keeps the focus and the scroll positions.
 * @param {HTMLElement} part
 * @param {HTMLElement} fresh
 */
function swap(part, fresh) {
  if (part.innerHTML === fresh.innerHTML) return;
  /** @param {Element | null} element @returns {string | null | undefined} */
  const identity = (element) =>
    element?.id || element?.getAttribute("href") || element?.textContent?.slice(0, 40);
  const focused = part.contains(document.activeElement) && identity(document.activeElement);
  const offsets = all(".tree, .steps, pre", part).map((element) => element.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  for (const [index, element] of all(".tree, .steps, pre", part).entries()) {
    element.scrollLeft = offsets[index] ?? 0;
  }
  const focusable = all("a, button, [tabindex]", part);
  focusable.find((element) => identity(element) === focused)?.focus({ preventScroll: true });
}

/**
 * Whether the reader has a dialog open in a part, or text selected.
 * @param {HTMLElement} part
 * @returns {boolean}
 */
function isInUse(part) {
  const selection = getSelection();
  const isSelecting =
    selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
  return isSelecting || part.querySelector(":popover-open") !== null;
}

/** @returns {Promise<void>} */
async function load() {
  const address = location.href;
  const response = await fetch(address);
  // The login page, or one that says why this one is gone, replaces what is no longer true.
  if (response.redirected || [403, 404].includes(response.status)) return location.reload();
  if (!response.ok) return showConnection(CONNECTION.lost);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (address !== location.href) return;
  followLog(page);
  // All parts change together, so that a button never syncs another revision than the diff beside
  // it shows.
  if (all("[data-live]").some(isInUse)) return showConnection(CONNECTION.paused);
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) swap(part, fresh);
  }
  showConnection(CONNECTION.live);
}

let isLoading = false;
let isStale = false;

/**
 * Loads the page again. Calls that arrive meanwhile become one more load.
 * @param {number} pause
 * @returns {Promise<void>}
 */
async function redraw(pause = PAUSE) {
  isStale = true;
  if (isLoading) return;
  isLoading = true;
  while (isStale) {
    isStale = false;
    await load().catch(() => showConnection(CONNECTION.lost));
    await sleep(pause);
  }
  isLoading = false;
}

/**
 * A hidden tab holds no connection, as a browser allows only six to one server.
 * @param {string} address
 */
function followChanges(address) {
  /** @type {EventSource | undefined} */
  let source;
  const connect = () => {
    source?.close();
    if (document.hidden) return;
    source = new EventSource(address);
    source.onmessage = source.onerror = () => redraw();
  };
  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", () => source?.close());
  addEventListener("pageshow", (event) => event.persisted && connect());
  document.addEventListener("toggle", () => redraw(), true);
  setInterval(() => {
    if (document.hidden) return;
    if (source?.readyState === EventSource.CLOSED) connect();
    else redraw();
  }, IDLE);
  connect();
}

/**
 * @typedef {object} LogEntry
 * @property {{content: string, podName: string, timeStamp?: string, last: boolean}} [result]
 * @property {{message: string}} [error]
 * @property {string} [message] Why the whole request was refused.
 */

/**
 * The time of each Pod's latest line, so that a new stream repeats none.
 * @type {Map<string, string>}
 */
const logTimes = new Map();
/**
 * The stream that is open or has run to its end; none once it has failed.
 * @type {AbortController | undefined}
 */
let logStream;

/** @param {HTMLElement} log @param {LogEntry[]} entries */
function appendLog(log, entries) {
  const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 24;
  for (const { result, error, message } of entries) {
    const line = document.createElement("div");
    const pod = document.createElement("span");
    const note = error?.message ?? message ?? (result?.last ? "End of the log." : undefined);
    if (note && note === log.lastElementChild?.textContent) continue;
    if (result?.timeStamp) {
      line.title = result.timeStamp;
      logTimes.set(result.podName, result.timeStamp);
    }
    pod.textContent = result?.podName ?? "";
    line.className = note ? "note" : "";
    line.append(pod, note ?? result?.content.replace(/\x1b\[[\d;]*m/g, "") ?? "");
    log.append(line);
  }
  while (log.childElementCount > LOG_LINES) log.firstElementChild?.remove();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

/** @param {HTMLElement} log @param {AbortSignal} signal @returns {Promise<void>} */
async function readLog(log, signal) {
  if (!log.dataset.runs) return appendLog(log, [{ message: "The application has no Pods." }]);
  const response = await fetch(log.dataset.stream ?? "", { signal });
  if (response.status >= 500 || !response.body) throw new Error((await response.json()).message);
  if (!response.ok) return appendLog(log, [await response.json()]);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const shown = new Map(logTimes);
  /** @param {LogEntry} entry */
  const isNew = ({ result }) =>
    !result?.timeStamp || result.timeStamp > (shown.get(result.podName) ?? "");
  let pending = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (pending + read.value).split("\n");
    pending = lines.pop() ?? "";
    /** @type {LogEntry[]} */
    const entries = lines.map((line) => JSON.parse(line));
    appendLog(log, entries.filter(isNew));
    if (entries.at(-1)?.result?.last) return;
  }
  throw new Error("the connection was lost");
}

/**
 * Follows the page's log, if it has one. It starts again when the stream has failed or the Pods
 * have changed.
 * @param {Document} page The page as the server renders it now.
 */
function followLog(page) {
  const log = document.getElementById("log");
  const runs = page.getElementById("log")?.dataset.runs ?? "";
  if (!log || (logStream && runs === log.dataset.runs)) return;
  logStream?.abort();
  logStream = new AbortController();
  const { signal } = logStream;
  log.dataset.runs = runs;
  readLog(log, signal).catch((error) => {
    if (signal.aborted) return;
    logStream = undefined;
    appendLog(log, [{ message: `Trying again: ${error.message}` }]);
  });
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (
    event.key === "Escape" &&
    event.target instanceof HTMLInputElement &&
    event.target.id === "search"
  ) {
    event.preventDefault();
    return event.target.blur();
  }
  const isTyping =
    event.target instanceof Element && event.target.closest("input, select, [popover]");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "j" || event.key === "k") {
    const rows = all("a.row-link, a.node");
    const step = event.key === "j" ? 1 : -1;
    const index = rows.findIndex((row) => row === document.activeElement) + step;
    return rows[Math.max(index, 0)]?.focus();
  }
  const shortcuts = all("[aria-keyshortcuts]");
  const target = shortcuts.find((element) => element.ariaKeyShortcuts === event.key);
  if (!target) return;
  event.preventDefault();
  if (target instanceof HTMLInputElement) target.focus();
  else target.click();
}

document.addEventListener("keydown", onKey);
if (document.body.dataset.source) followChanges(document.body.dataset.source);
followLog(document);

const filters = document.getElementById("filters");
if (filters instanceof HTMLFormElement) {
  filters.addEventListener("submit", (event) => {
    event.preventDefault();
    load().then(() => all("a.row-link")[0]?.focus());
  });
  filters.addEventListener("input", () => {
    const given = [...new FormData(filters)]
      .filter(([, value]) => value)
      .map(([name, value]) => [name, `${value}`]);
    history.replaceState(null, "", `?${new URLSearchParams(given)}`);
    redraw(50);
  });
}

// A link's fragment can fill the token in, which keeps it out of servers' logs. The user still has
// to submit the form.
const token = document.getElementById("token");
if (token instanceof HTMLInputElement && location.hash.startsWith("#token=")) {
  token.value = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  token.focus();
}
