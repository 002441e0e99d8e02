// A folder of documents, or a single one, as one file of rows with `path` and `text`, as the command line reads it.

import { authorised } from "../../lib/api.js";
import { h, fill } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { errorSlot, notice } from "../../parts/notices.js";

const DOCUMENT = /\.(md|markdown|txt|rst|pdf|docx|x?html|htm)(\.gz)?$|^[^.]+\.gz$/i;
const LINES = /\.txt(\.gz)?$|^[^.]+\.gz$/i;
const TEXT = /\.(md|markdown|txt|rst)$/i;
const HIDDEN_OR_OUTPUT = /(^|\/)(\.|~\$)|\.(card\.md|report\.html)$/;
const MOST_LISTED = 20;
const MOST_LOCAL_BYTES = 2 ** 20;

/** Plain text alone is not one: it has a row on each line. */
export function isDocumentAlone(file) {
  return DOCUMENT.test(file.name) && !LINES.test(file.name);
}

/** `onStart` is called when the reading begins, and `upload` gets the File of rows. Both are to call `clear`. */
export function folderPicker(upload, onStart) {
  const errors = errorSlot();
  const note = h("small.slot", { role: "status" });
  const remarks = h("div.stack.slot");
  const input = h("input", { type: "file", hidden: true, webkitdirectory: true, onchange: choose });
  let reading = new AbortController();

  function choose() {
    const files = [...input.files];
    input.value = "";
    const documents = files.filter((file) => DOCUMENT.test(file.name) && !HIDDEN_OR_OUTPUT.test(pathOf(file)));
    documents.sort((one, other) => (pathOf(one) < pathOf(other) ? -1 : 1));
    read(documents, files[0]?.webkitRelativePath.split("/")[0] ?? "The folder", files.length);
  }

  async function read(documents, name, fileCount = documents.length) {
    onStart();
    const { signal } = reading;
    const onProgress = (done) => (note.textContent = `Reading document ${done + 1} of ${documents.length}…`);
    try {
      const { lines, notices, faults } = await rowsOf(documents, signal, onProgress);
      note.textContent = "";
      const goOn = () => {
        upload(new File(lines, `${name}.jsonl`));
        const left = fileCount - lines.length;
        note.textContent = `${counted(lines.length, "document")}${left ? `; ${counted(left, "other file")} left out` : ""}.`;
        fill(remarks, listed("warn", [...faults, ...notices]));
      };
      if (faults.length) {
        const skip = h("button.small", { type: "button", onclick: goOn }, "Go on without these files");
        fill(remarks, listed("bad", faults), lines.length ? h("div.actions", skip) : null);
      } else if (lines.length) goOn();
      else throw new Error(`${name} has no text in a PDF, DOCX, HTML, .md, .txt or .rst file.`);
    } catch (error) {
      if (signal.aborted) return;
      note.textContent = "";
      errors.show(error);
    }
  }

  function clear() {
    reading.abort();
    reading = new AbortController();
    errors.show(null);
    note.textContent = "";
    fill(remarks);
  }

  const open = h("button.small", { type: "button", onclick: () => input.click() }, "Choose a folder of documents");
  return { element: h("div.stack", h("div.actions", open, input, note), remarks, errors.element), read, clear };
}

function pathOf(file) {
  return file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name;
}

function listed(tone, messages) {
  const more = messages.length - MOST_LISTED;
  return [...messages.slice(0, MOST_LISTED), ...(more > 0 ? [`And ${more} more.`] : [])].map((text) =>
    notice(tone, text),
  );
}

async function rowsOf(documents, signal, onProgress) {
  const [lines, notices, faults] = [[], [], []];
  for (const [done, file] of documents.entries()) {
    onProgress(done);
    const path = pathOf(file);
    try {
      const read = (await readHere(file)) ?? (await readByService(file, signal));
      if (read.text.trim()) lines.push(`${JSON.stringify({ path, text: read.text })}\n`);
      else if (!TEXT.test(file.name)) notices.push(`${path}: It has no text.`);
      notices.push(...read.notices.map((text) => `${path}: ${text}`));
    } catch (error) {
      if (![400, 413].includes(error.status) || error.code === "missing_extra") throw error;
      faults.push(`${path}: ${error.message}`);
    }
    signal.throwIfAborted();
  }
  return { lines, notices, faults };
}

/** Short UTF-8 text needs no request, and a folder can have thousands of such files. */
async function readHere(file) {
  if (!TEXT.test(file.name) || file.size > MOST_LOCAL_BYTES) return null;
  const text = await file.text();
  return /[\0\x1a\ufeff\ufffd]/.test(text) ? null : { text: text.replaceAll("\r\n", "\n"), notices: [] };
}

async function readByService(file, signal) {
  const body = new FormData();
  body.append("file", file, file.name);
  return (await authorised((headers) => fetch("v1/documents", { method: "POST", headers, body, signal }))).json();
}
