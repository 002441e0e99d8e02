// Modal dialogs. The browser keeps the focus inside, closes them on Escape and gives the focus back.

import { h } from "../lib/dom.js";

export function openDialog(title, ...body) {
  const close = h("button.quiet.small", { type: "button", onclick: () => dialog.close() }, "Close");
  const dialog = h("dialog", { "aria-label": title }, h("header", h("h2", title), close), h("div.stack", body));
  const closed = new AbortController();
  dialog.addEventListener("close", () => {
    closed.abort();
    dialog.remove();
  });
  addEventListener("hashchange", () => dialog.close(), { signal: closed.signal });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether the user agreed. */
export function confirmDialog(title, explanation, action, tone = "danger") {
  const agree = h(`button.${tone}`, { type: "button", onclick: () => dialog.close("agreed") }, action);
  const dialog = openDialog(title, h("p.muted", explanation), h("div.actions", agree));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "agreed")));
}
