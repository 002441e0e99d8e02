// A recipe's text, with line numbers and the line at fault marked.

import { h, patch } from "../../lib/dom.js";

const LEAST_LINES = 12;

export function recipeEditor(onInput) {
  const area = h("textarea", {
    "aria-label": "Recipe in YAML",
    "aria-describedby": "recipe-status",
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    placeholder: 'steps:\n  - generate:\n      into: answer\n      prompt: "Explain {{ topic }}."',
    oninput() {
      draw();
      onInput();
    },
  });
  const gutter = h("div.gutter", { "aria-hidden": "true" });
  let faultyLine = null;

  /** The text area grows with its text, so that the numbers need not follow its scrolling. */
  function draw() {
    const lines = area.value.split("\n").length;
    const numbers = Array.from({ length: lines }, (_, index) => `${index + 1}\n`);
    const split = faultyLine && faultyLine <= lines ? faultyLine - 1 : lines;
    area.rows = Math.max(LEAST_LINES, lines + 1);
    area.ariaInvalid = faultyLine ? "true" : null;
    patch(
      gutter,
      h("div", numbers.slice(0, split).join("")),
      split < lines && h("mark", numbers[split]),
      h("div", numbers.slice(split + 1).join("")),
    );
  }

  draw();
  return {
    element: h("div.editor", gutter, area),
    area,
    read: () => area.value,
    write(text) {
      [area.value, faultyLine] = [text, null];
      draw();
    },
    /** As if it were typed, so that Undo takes it back. */
    insert(place, text) {
      area.focus();
      area.setSelectionRange(place, place);
      document.execCommand("insertText", false, text);
    },
    mark(line) {
      faultyLine = line;
      draw();
    },
    goToFault() {
      const lines = area.value.split("\n");
      const start = lines.slice(0, faultyLine - 1).reduce((chars, line) => chars + line.length + 1, 0);
      area.focus({ preventScroll: true });
      area.setSelectionRange(start, start + (lines[faultyLine - 1] ?? "").length);
      gutter.querySelector("mark")?.scrollIntoView({ block: "center" });
    },
  };
}
