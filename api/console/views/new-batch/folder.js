// A folder of documents as one file of rows, each with `path` and `text`, as the command line reads a folder.

import { h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { errorSlot } from "../../parts/notices.js";

const DOCUMENT = /\.(md|txt|rst)$/i;
const HIDDEN_OR_CARD = /(^|\/)\.|\.card\.md$/;

/** `upload` gets a list of the one File. */
export function folderPicker(upload) {
  const errors = errorSlot();
  const note = h("small.slot", { role: "status" });
  const input = h("input", { type: "file", hidden: true, webkitdirectory: true, onchange: choose });

  async function choose() {
    const files = [...input.files];
    input.value = "";
    try {
      const documents = files.filter((file) => DOCUMENT.test(file.name) && !HIDDEN_OR_CARD.test(pathOf(file)));
      documents.sort((one, other) => (pathOf(one) < pathOf(other) ? -1 : 1));
      const lines = [];
      for (const file of documents) {
        const text = await textOf(file);
        if (text.trim()) lines.push(`${JSON.stringify({ path: pathOf(file), text })}\n`);
      }
      if (!lines.length) throw new Error("The folder has no .md, .txt or .rst file with text in it.");
      upload([new File(lines, `${files[0].webkitRelativePath.split("/")[0]}.jsonl`)]);
      const left = files.length - lines.length;
      note.textContent = `${counted(lines.length, "document")}${left ? `; ${counted(left, "other file")} left out` : ""}.`;
    } catch (error) {
      errors.show(error);
    }
  }

  function clear() {
    errors.show(null);
    note.textContent = "";
  }

  const open = h("button.small", { type: "button", onclick: () => input.click() }, "Choose a folder of documents");
  return { element: h("div.stack", h("div.actions", open, input, note), errors.element), clear };
}

function pathOf(file) {
  return file.webkitRelativePath.replace(/^[^/]*\//, "");
}

async function textOf(file) {
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes).replaceAll("\r\n", "\n");
  } catch {
    throw new Error(`${pathOf(file)} is not UTF-8. Save it so, or give the folder to \`promptmill run\`.`);
  }
}
