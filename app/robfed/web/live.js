// Keeps the parts of a page that are marked `data-live` up to date. All else works without it.
"use strict";

const PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 3000;

function update(fresh) {
  document.title = fresh.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next || next.innerHTML === part.innerHTML) continue;
    const focused = part.contains(document.activeElement) && document.activeElement.id;
    part.replaceChildren(...next.childNodes);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const began = Date.now();
  let fresh = null;
  try {
    const response = await fetch(location.href, { headers: { "Robfed-Refresh": "1" } });
    if (response.ok) fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // The banner says so, and the next attempt may succeed.
  }
  document.getElementById("silent").hidden = fresh !== null;
  if (fresh) update(fresh);
  // A process that is about to exit names the last thing that it has to show.
  const last = fresh?.querySelector("meta[name=last-page]");
  if (last?.content) location.replace(last.content);
  // With thousands of clients, a page takes time that the run needs.
  if (!last) setTimeout(refresh, Math.max(PAUSE_MS, Math.min(10 * (Date.now() - began), LONGEST_PAUSE_MS)));
}

if (document.querySelector("[data-live]")) setTimeout(refresh, PAUSE_MS);
