import { curlCommand } from "../../lib/curl.js";
import { h } from "../../lib/dom.js";
import { currentKey } from "../../lib/key.js";
import { openDialog } from "../../parts/dialogs.js";

const CONFIRM_MS = 1500;

export async function copyAsCurl(button, path, request) {
  const command = curlCommand(new URL(path, location.href).href, request, currentKey() !== null);
  try {
    await navigator.clipboard.writeText(command);
  } catch {
    // Browsers offer the clipboard only on HTTPS and localhost, and may refuse it even there.
    const text = h("textarea.mono", { rows: 9, readonly: true, autofocus: true, "aria-label": "Command" }, command);
    openDialog("Copy this command", text).classList.add("wide");
    text.select();
    return;
  }
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), CONFIRM_MS);
}
