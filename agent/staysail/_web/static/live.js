// Keeps a page current. The server says when something has changed; the page is then fetched
// again and patched in place, so that focus, scroll, open sections and typed text stay.
"use strict";

const SILENCE_MS = 12000; // the server speaks at least every 4 s
const root = document.documentElement;
const pause = document.getElementById("pause");
let source, silence, busy = false, wanted = false, paused = false;

const keyOf = (node) => node.nodeType === Node.ELEMENT_NODE ? node.id || node.dataset.key : "";

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  if (old.matches("form") && (old.dataset.touched || old.contains(document.activeElement))) return;
  const ours = (name) => name === "open" && old.matches("details");
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !ours(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !ours(name)) old.setAttribute(name, value);
  }
  const keyed = new Map([...old.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  const loose = [...old.childNodes].filter((node) => !keyOf(node));
  const children = [...fresh.childNodes].map((node) => {
    const key = keyOf(node);
    const at = key ? -1 : loose.findIndex((each) => each.nodeName === node.nodeName);
    const twin = key ? keyed.get(key) : at < 0 ? null : loose.splice(at, 1)[0];
    keyed.delete(key);
    if (twin?.nodeName !== node.nodeName) return node;
    patch(twin, node);
    return twin;
  });
  const kept = new Set(children);
  for (const node of [...old.childNodes]) if (!kept.has(node)) node.remove();
  // Moving a node drops its focus, so the others move around the one that has it.
  let next = null;
  for (const node of children.reverse()) {
    const placed = node.parentNode === old && node.nextSibling === next;
    if (!placed && !node.contains(document.activeElement)) old.insertBefore(node, next);
    next = node;
  }
}

function report(trouble) {
  root.classList.toggle("cut-off", Boolean(trouble));
  const banner = document.getElementById("cut-off");
  const text = trouble && `${trouble} This page is stale: it shows ${
    document.getElementById("as-of").textContent}.`;
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !trouble;
}

const unreachable = () => report("The web server is out of reach.");

async function refresh() {
  wanted = true;
  if (busy) return;
  busy = true;
  while (wanted && !paused) {
    wanted = false;
    const began = performance.now();
    try {
      const answer = await fetch(location.href, { signal: AbortSignal.timeout(SILENCE_MS) });
      if (answer.ok && !answer.redirected) {
        const page = new DOMParser().parseFromString(await answer.text(), "text/html");
        for (const id of ["sections", "page"]) {
          patch(document.getElementById(id), page.getElementById(id));
        }
        document.title = page.title;
        report("");
      } else if (answer.redirected) report("Your session has ended; reload to sign in.");
      else if (answer.status === 404) report("What this page shows no longer exists.");
      else report(`The web server answers with status ${answer.status}.`);
    } catch {
      unreachable();
    }
    // A slow page is asked for less often, so that open tabs cannot swamp the server.
    const rest = Math.min(3 * (performance.now() - began), 10000);
    await new Promise((resume) => setTimeout(resume, rest));
  }
  busy = false;
}

function expect(within, otherwise) {
  clearTimeout(silence);
  silence = setTimeout(otherwise, within);
}

function listen() {
  source?.close();
  clearTimeout(silence);
  // A browser allows six connections to a server, so tabs in the background give theirs up.
  if (document.hidden || paused) return;
  const heard = () => expect(SILENCE_MS, () => { unreachable(); listen(); });
  source = new EventSource("/live");
  source.onmessage = () => { heard(); refresh(); };
  // The fetch tells a server that is gone from one that only has no stream to spare.
  source.onerror = () => { source.close(); refresh(); expect(2000, listen); };
  heard();
}

if (pause) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Paused" : "Live";
    pause.setAttribute("aria-pressed", String(!paused));
    listen();
  });
  document.addEventListener("visibilitychange", listen);
  listen();
}
document.addEventListener("input", ({ target }) => {
  if (target.form) target.form.dataset.touched = "yes";
});
document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
