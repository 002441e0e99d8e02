// The files that a recipe's steps read beside the input. Its text names them as a recipe file would.

import { h, patch } from "../../lib/dom.js";
import { upload } from "../../lib/transfer.js";
import { errorSlot } from "../../parts/notices.js";

/** `onChange` is called when a name has got an upload. */
export function otherFiles(onChange) {
  const [errors, list] = [
    errorSlot(),
    h("div.stack.slot", { onchange: ({ target }) => store(target).catch(errors.show) }),
  ];
  // As a control, it is kept with the draft, and a change makes the trial old.
  const held = h("input", { type: "hidden", name: "other_files" });
  const read = () => JSON.parse(held.value || "{}");

  function write(ids) {
    held.value = Object.keys(ids).length ? JSON.stringify(ids) : "";
  }

  async function store(input) {
    const [[file], { named }] = [input.files, input.dataset];
    input.value = ""; // so that the same file can be chosen again once it is fixed
    errors.show(null);
    if (!file) return;
    const { id } = await upload(file, new AbortController().signal, () => {});
    write({ ...read(), [named]: id });
    held.dispatchEvent(new Event("input", { bubbles: true }));
    onChange();
  }

  const show = (files) => patch(list, files.map(fileLine));
  return { element: h("div", held, list, errors.element), read, write, show };
}

function fileLine({ name, filename }) {
  const chosen = filename === name ? "Uploaded" : filename;
  return h(
    "label.drop-zone.other-file",
    h("input.unseen", { type: "file", "aria-label": `File for ${name}`, "data-named": name }),
    h("strong", { dir: "auto" }, name),
    h(
      "span",
      { class: filename ? "muted" : "warn", dir: "auto" },
      filename ? `${chosen} · choose another` : "Choose this file",
    ),
  );
}
