// The turns on screen. Their end stays in view, unless the reader has scrolled up.

import { fill, h } from "../../lib/dom.js";
import { emptyState } from "../../parts/notices.js";

const NEAR_END_PX = 48;

export function transcriptPane(invitation) {
  const turns = h("div.stack.turns");
  const element = h(
    "div.transcript",
    { tabindex: 0, role: "log", "aria-label": "Conversation" },
    turns,
    h("div.invitation", emptyState(...invitation)),
  );
  const toEnd = () => (element.scrollTop = element.scrollHeight);
  let heightPx = 0;

  const isAtEnd = () => element.scrollHeight - element.scrollTop - heightPx < NEAR_END_PX;

  function following(change) {
    const follows = isAtEnd();
    change();
    if (follows) toEnd();
  }

  // While another view or mode is shown, the element has no height, and the browser forgets its position.
  new ResizeObserver(() => {
    if (!heightPx || isAtEnd()) toEnd();
    heightPx = element.clientHeight;
  }).observe(element);

  return {
    element,
    following,
    add(turn) {
      turns.append(turn);
      toEnd();
    },
    /** Returns the turns that it had. */
    clear() {
      const had = [...turns.children];
      fill(turns);
      return had;
    },
  };
}
