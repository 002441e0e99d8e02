// The conversation on screen.

import { fill, h, oncePerFrame } from "../../lib/dom.js";
import { emptyState } from "../../parts/notices.js";

const NEAR_END_PX = 48;
const INVITATIONS = {
  chat: ["Start a conversation", "Write below. The whole conversation goes through the model's chat template."],
  raw: ["Give the model a beginning", "It continues your text as it is, with no chat template."],
};
const ENDINGS = { length: "Reached the token limit", cancelled: "Stopped" };

export function transcriptPane() {
  const [invitation, turns] = [h("div.invitation"), h("div.stack.turns")];
  const element = h("div.transcript", { tabindex: 0, role: "log", "aria-label": "Conversation" }, turns, invitation);

  /** Keeps the end in view, unless the reader has scrolled up. */
  function following(change) {
    const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_END_PX;
    change();
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  }

  function addAnswer(asked, lead) {
    const [thinking, content] = [new Text(), new Text()];
    const folded = h(
      "details.thinking",
      { hidden: true },
      h("summary", "Thinking"),
      h("div.text", { dir: "auto" }, thinking),
    );
    const answer = h(
      "div.answer",
      { "aria-busy": "true" },
      folded,
      h("div.text", { dir: "auto" }, lead, h("span.written", content)),
    );
    const turn = h("div.stack", asked, answer);
    turns.append(turn);
    element.scrollTop = element.scrollHeight;
    const written = { thinking: "", content: "" };
    const draw = oncePerFrame(() =>
      following(() => {
        thinking.appendData(written.thinking.slice(thinking.length));
        content.appendData(written.content.slice(content.length));
        folded.hidden = !thinking.length;
      }),
    );
    return {
      add(moreThinking, moreContent) {
        written.thinking += moreThinking;
        written.content += moreContent;
        draw();
      },
      end: (job) =>
        following(() => {
          const ending = job ? ENDINGS[job.choices[0]?.finish_reason] : "Cut short";
          answer.ariaBusy = null;
          if (ending) answer.append(h("small", ending));
        }),
      hasText: () => Boolean(written.thinking || written.content),
      remove: () => turn.remove(),
    };
  }

  return {
    element,
    addTurn: (text) => addAnswer(h("div.text.asked", { dir: "auto" }, text), null),
    startCompletion(text) {
      fill(turns);
      return addAnswer(null, h("span.lead", text));
    },
    clear(mode) {
      fill(turns);
      fill(invitation, emptyState(...INVITATIONS[mode]));
    },
  };
}
