// Try a prompt: a conversation, or raw text to continue. Each mode keeps its own, and they share the settings.

import { h, onPress, patch } from "../../lib/dom.js";
import { switches } from "../../parts/blocks.js";
import { keepForm } from "../../parts/kept-form.js";
import { conversationPane } from "./conversation.js";
import { playgroundSettings } from "./settings.js";

const MODES = {
  chat: {
    label: "Chat",
    isChat: true,
    path: "v1/chat/completions",
    placeholder: "Message. Enter sends it.",
    invitation: ["Start a conversation", "Write below. The whole conversation goes through the model's chat template."],
  },
  raw: {
    label: "Completion",
    isChat: false,
    path: "v1/completions",
    placeholder: "Text to continue. Ctrl+Enter sends.",
    invitation: ["Give the model a beginning", "It continues your text as it is, with no chat template."],
  },
};

export function playgroundView() {
  const settings = playgroundSettings();
  const modes = h("div.switches", { role: "group", "aria-label": "Mode" });
  const copy = h("button.small", { onclick: () => pane.copyRequest(copy) }, "Copy as curl");
  const reset = h("button.small", { onclick: () => pane.reset() }, "Reset");
  const header = h("header", modes, h("div.actions", copy, reset));
  const panes = {};
  let pane = null;

  function choose(name) {
    const earlier = pane;
    pane = panes[name] ??= conversationPane(MODES[name], settings, earlier?.typed());
    if (pane === earlier) return;
    earlier?.element.remove();
    header.after(pane.element);
    const labels = Object.entries(MODES).map(([value, { label }]) => [value, label]);
    patch(modes, switches("mode", labels, name));
    settings.showForChat(MODES[name].isChat);
  }

  const view = h(
    "div.stack",
    h("header.page-head", h("h1", "Playground")),
    h("div.playground", h("div.card.conversation", header), settings.element),
  );
  onPress(modes, "mode", choose);
  document.addEventListener("keydown", ({ key, isComposing }) => {
    if (key === "Escape" && !isComposing && view.isConnected && !document.querySelector("dialog")) pane.stop();
  });
  keepForm("playground", settings.element);
  choose("chat");
  return view;
}
