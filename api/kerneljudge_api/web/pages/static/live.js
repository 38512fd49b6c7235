// Keeps a page whose content has data-live up to date, by fetching the page again.
"use strict";

const EVERY_MS = 2000;
const content = document.getElementById("content");
const account = document.getElementById("account");
const updating = document.getElementById("updating");
const connection = document.getElementById("connection");
let shown = content.innerHTML;

// Swaps in the new content, and keeps the focus, the open sections and the scroll positions.
function replace(next) {
  const similarTo = (element) =>
    [...content.querySelectorAll(element.localName)].filter((other) => other.href === element.href);
  const active = document.activeElement;
  const focused = content.contains(active) ? active : null;
  const focusedIndex = focused && similarTo(focused).indexOf(focused);
  const open = [...content.querySelectorAll("details")].map((details) => details.open);
  const scrolled = [...content.querySelectorAll(".scroll")].map((region) => region.scrollLeft);

  shown = next.innerHTML;
  content.replaceChildren(...next.childNodes);
  content.toggleAttribute("data-live", next.hasAttribute("data-live"));

  content.querySelectorAll("details").forEach((details, index) => (details.open = Boolean(open[index])));
  content.querySelectorAll(".scroll").forEach((region, index) => (region.scrollLeft = scrolled[index] || 0));
  if (focused) (similarTo(focused)[focusedIndex] || content.parentElement).focus({ preventScroll: true });
}

// Fetches the page again, and returns a warning if what is shown may be out of date.
async function refresh() {
  // Without a user name and password, which fetch refuses in a URL.
  const address = location.origin + location.pathname + location.search;
  const options = { cache: "no-cache", headers: { Accept: "text/html" }, signal: AbortSignal.timeout(30000) };
  const response = await fetch(address, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [next, nextAccount] = ["content", "account"].map((id) => page.getElementById(id));
  if (response.status < 500 && nextAccount.innerHTML !== account.innerHTML) {
    account.replaceChildren(...nextAccount.childNodes);
  }
  if (response.status === 401) {
    const cause = page.getElementById("sign-in-notice")?.textContent ?? "You are no longer signed in.";
    return `${cause} Reload the page to sign in.`;
  }
  if (!response.ok) return `This may be out of date. ${next.querySelector("p").textContent}`;
  if (next.innerHTML !== shown) replace(next);
  return "";
}

async function keepUpToDate() {
  while (!(updating.hidden = !content.hasAttribute("data-live"))) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    if (!updating.control.checked || document.hidden) continue;
    const warning = await refresh().catch(() => "The service does not answer, so this may be out of date.");
    if (warning !== connection.textContent) connection.textContent = warning;
  }
}

keepUpToDate();
