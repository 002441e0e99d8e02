// The API key: kept for this tab, asked for when the service refuses a request, and sent only in a header.

import { h } from "./dom.js";

const STORED_AS = "promptmill.key";

let asking = null;

export function currentKey() {
  return sessionStorage.getItem(STORED_AS);
}

export function forgetKey() {
  sessionStorage.removeItem(STORED_AS);
  location.reload();
}

export function keyHeaders(key) {
  // A header holds bytes, and the service compares them with the key's UTF-8.
  return key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
}

/** Resolves once there is another key to try. All refused requests wait for the same dialog. */
export async function replaceKey(refusedKey) {
  if (refusedKey !== currentKey()) return;
  asking ??= askForKey(refusedKey !== null).then((key) => {
    sessionStorage.setItem(STORED_AS, key);
    asking = null;
  });
  await asking;
}

function askForKey(wasRefused) {
  const input = h("input", { type: "password", autocomplete: "off", required: true, pattern: ".*\\S.*" });
  const form = h(
    "form.stack",
    h("h2", { id: "key-title" }, "This service needs its API key"),
    h("p.muted", "It is the service's ", h("code", "PROMPTMILL_API_KEY"), " setting. It stays in this tab."),
    h("label.field", "API key", input),
    wasRefused && h("p.bad", { role: "alert" }, "That key was refused. Check it and try again."),
    h("button.primary", "Connect"),
  );
  const dialog = h("dialog", { "aria-labelledby": "key-title" }, form);
  // Nothing works without the key, so Escape does not close it, and a phone's back gesture only does so briefly.
  dialog.addEventListener("keydown", (event) => event.key === "Escape" && event.preventDefault());
  dialog.addEventListener("close", () => dialog.isConnected && dialog.showModal());
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      dialog.close();
      dialog.remove();
      resolve(input.value.trim());
    });
  });
}
