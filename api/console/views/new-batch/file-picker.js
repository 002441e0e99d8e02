// Choosing or dropping a file, which is uploaded at once.

import { isAbort, send } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { size } from "../../lib/format.js";
import { upload } from "../../lib/transfer.js";
import { errorSlot } from "../../parts/notices.js";
import { folderPicker, isDocumentAlone } from "./folder.js";

/** `onChange` gets null when an upload begins, and the file object when it is done. */
export function filePicker(onChange, { takesOpenAi = false } = {}) {
  const errors = errorSlot();
  const input = h("input.unseen", {
    type: "file",
    "aria-label": "Input file",
    onchange: () => choose([...input.files]),
  });
  const caption = h("span.stack", { role: "status" });
  const zone = h("label.drop-zone", input, caption);
  const folder = folderPicker(store, () => use(null));
  let uploading = new AbortController();
  let unusedFileId = null;

  const say = (title, detail) => patch(caption, h("strong", { dir: "auto" }, title), h("span.muted", detail));
  const kinds = `CSV, TSV, Excel, JSONL, JSON, Parquet, PDF, DOCX, HTML${takesOpenAi ? ", text, or an OpenAI batch file" : " or text"}`;
  const invite = () => say("Drop a file here, or choose one", kinds);

  function choose(files) {
    input.value = ""; // so that the same file can be chosen again once it is fixed
    if (files.length > 1) return errors.show(new Error("A batch is made from one file. Drop one at a time."));
    if (!files.length) return;
    const [file] = files;
    return isDocumentAlone(file) ? folder.read([file], file.name) : store(file);
  }

  async function store(file) {
    use(null);
    try {
      const stored = await upload(file, uploading.signal, (share) =>
        say(file.name, `Uploading, ${Math.floor(100 * share)}%`),
      );
      show(stored);
      unusedFileId = stored.id;
    } catch (error) {
      if (isAbort(error)) return;
      invite();
      errors.show(error);
    }
  }

  /** Takes a file that is stored already, or with null none. */
  function use(stored) {
    folder.clear();
    show(stored);
  }

  function show(stored) {
    uploading.abort();
    uploading = new AbortController();
    errors.show(null);
    discardUnused();
    if (stored) say(stored.filename, `${size(stored.bytes)} · drop or choose another to replace it`);
    else invite();
    onChange(stored);
  }

  function discardUnused() {
    if (unusedFileId) send("DELETE", `v1/files/${unusedFileId}`).catch(console.warn);
    unusedFileId = null;
  }

  /** Anywhere on the page while `view` is shown, since a file that misses the zone would replace the page. */
  function acceptDrops(view) {
    for (const type of ["dragover", "dragleave", "drop"]) {
      document.addEventListener(type, (event) => {
        if (!view.isConnected || !event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        zone.classList.toggle("over", type === "dragover");
        if (type === "drop") choose([...event.dataTransfer.files]);
      });
    }
  }

  invite();
  return {
    element: h("div.stack", zone, folder.element, errors.element),
    acceptDrops,
    use,
    keepFile: () => (unusedFileId = null),
  };
}
