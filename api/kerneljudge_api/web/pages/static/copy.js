// Makes each button with data-copy put the text before it on the clipboard.
"use strict";

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const text = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    target.textContent = "Copied";
  } catch {
    // The clipboard is not available over plain HTTP.
    getSelection().selectAllChildren(text);
    target.textContent = "Selected";
  }
});
