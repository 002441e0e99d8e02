// One answer as it is written: the reasoning, the text and the calls, and then how it ended.

import { fill, h, oncePerFrame, patch } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { whyEmpty } from "../../parts/job-details.js";
import { callBlock, callsForm } from "./calls.js";

const ENDINGS = { stop: null, tool_calls: null, length: "Reached the token limit", cancelled: "Stopped" };

/** `lead` is the text that it continues. Every change goes through `following`, which scrolls. */
export function answerBlock(lead, following) {
  const [reasoning, text] = [new Text(), new Text()];
  const [cost, calls] = [h("span"), h("div")];
  const thinking = h(
    "details.thinking",
    { hidden: true, open: true },
    h("summary", h("span", "Thinking"), cost),
    h("div.text", { dir: "auto" }, reasoning),
  );
  const written = h("div.text", { dir: "auto" }, lead && h("span.lead", lead), h("span.written", text));
  const element = h("div.answer", { "aria-busy": "true" }, thinking, written, calls);
  let latest = null;
  let hasBegun = false;

  function draw() {
    rewrite(reasoning, latest.reasoning ?? "");
    rewrite(text, latest.text);
    patch(
      calls,
      latest.tool_calls?.map((call) => callBlock(call)),
    );
    thinking.hidden = !reasoning.length;
    // It folds once, when the answer begins. After that it is the reader's to open.
    if (!hasBegun && (hasBegun = Boolean(text.length || calls.firstChild))) thinking.open = false;
  }

  const drawSoon = oncePerFrame(() => element.ariaBusy && following(draw));
  return {
    element,
    show(choice) {
      latest = choice;
      drawSoon();
    },
    /** Returns the form for the results of `wholeCalls`, if there are any. */
    end(choice, usage, wholeCalls, send) {
      const form = wholeCalls.length ? callsForm(wholeCalls, send) : null;
      latest = choice;
      following(() => {
        draw();
        element.ariaBusy = null;
        if (usage) fill(cost, ` · ${counted(usage.reasoning_tokens, "token")}`);
        if (form) fill(calls, form.element);
        const ending = endingOf(choice);
        if (ending) element.append(h("small", ending));
      });
      return form;
    },
  };
}

function endingOf(choice) {
  if (!choice.finish_reason) return "Cut short";
  if (choice.closed_early) return "Closed early, to fit the token limit";
  return whyEmpty(choice) ?? ENDINGS[choice.finish_reason];
}

/** Appends where it can, so that what the reader has selected stays selected. */
function rewrite(node, text) {
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}
