// A folder of documents as one file of rows, each with `path` and `text`, as the command line reads a folder.

import { h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { errorSlot } from "../../parts/notices.js";

const DOCUMENT = /\.(md|txt|rst)$/i;

/** `onPacked` gets a list of the one File to upload. */
export function folderPicker(onPacked) {
  const errors = errorSlot();
  const note = h("small.slot", { role: "status" });
  const input = h("input", { type: "file", hidden: true, webkitdirectory: true, onchange: choose });

  async function choose() {
    const files = [...input.files];
    input.value = "";
    errors.show(null);
    try {
      const documents = files.filter((file) => DOCUMENT.test(file.name) && !/(^|\/)\./.test(pathOf(file)));
      if (!documents.length) throw new Error("The folder has no .md, .txt or .rst file.");
      documents.sort((one, other) => (pathOf(one) < pathOf(other) ? -1 : 1));
      const lines = [];
      for (const file of documents) lines.push(`${JSON.stringify({ path: pathOf(file), text: await textOf(file) })}\n`);
      const left = files.length - documents.length;
      note.textContent = `${counted(documents.length, "document")}${left ? `; ${counted(left, "other file")} left out` : ""}.`;
      onPacked([new File(lines, `${files[0].webkitRelativePath.split("/")[0]}.jsonl`)]);
    } catch (error) {
      errors.show(error);
    }
  }

  const open = h("button.small", { type: "button", onclick: () => input.click() }, "Choose a folder of documents");
  return h("div.stack", h("div.actions", open, input, note), errors.element);
}

function pathOf(file) {
  return file.webkitRelativePath.replace(/^[^/]*\//, "");
}

async function textOf(file) {
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch {
    throw new Error(`${pathOf(file)} is not UTF-8. Save it so, or give the folder to \`promptmill run\`.`);
  }
}
