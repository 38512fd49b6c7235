// Keeps a page whose <main> has data-live up to date, by fetching the page again.
"use strict";

const EVERY_MS = 2000;
const main = document.querySelector("main");
const updating = document.getElementById("updating");
const connection = document.getElementById("connection");
let shown = main.innerHTML;

// Swaps in the new content, and keeps the focus, the open sections and the scroll positions.
function replace(next) {
  const similarTo = (element) =>
    [...main.querySelectorAll(element.localName)].filter((other) => other.href === element.href);
  const active = document.activeElement;
  const focused = active !== main && main.contains(active) ? active : null;
  const focusedIndex = focused && similarTo(focused).indexOf(focused);
  const open = [...main.querySelectorAll("details")].map((details) => details.open);
  const scrolled = [...main.querySelectorAll(".scroll")].map((region) => region.scrollLeft);

  shown = next.innerHTML;
  main.replaceChildren(...next.childNodes);
  main.toggleAttribute("data-live", next.hasAttribute("data-live"));

  main.querySelectorAll("details").forEach((details, index) => (details.open = Boolean(open[index])));
  main.querySelectorAll(".scroll").forEach((region, index) => (region.scrollLeft = scrolled[index] || 0));
  if (focused) (similarTo(focused)[focusedIndex] || main).focus({ preventScroll: true });
}

async function refresh() {
  try {
    // Without a user name and password, which fetch refuses in a URL.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { cache: "no-cache", signal: AbortSignal.timeout(30000) });
    if (!response.ok) throw new Error(response.statusText);
    const next = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (next.innerHTML !== shown) replace(next);
    connection.textContent = "";
  } catch {
    connection.textContent = "The service does not answer, so this may be out of date.";
  }
}

async function keepUpToDate() {
  while (!(updating.hidden = !main.hasAttribute("data-live"))) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    if (updating.control.checked && !document.hidden) await refresh();
  }
}

keepUpToDate();
