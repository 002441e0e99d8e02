// A card that lists what a route holds, a page at a time.

import { get } from "../lib/api.js";
import { h, onPress, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { card, turnButton } from "./blocks.js";
import { errorSlot, loading } from "./notices.js";

const REFRESH_MS = 2000;

/** `item` gives, or resolves to, an object's `li`. `none` gives what stands for an empty list. */
export function newestFirstCard(title, path, signal, { limit, item, none }) {
  const [errors, list, pager] = [errorSlot(), h("div", loading()), h("div.actions")];
  const cursors = []; // the last id of each page before this one
  let lastId;

  async function refresh() {
    const after = cursors.at(-1);
    const page = await get(path, { query: { limit, after }, signal });
    const items = await Promise.all(page.data.map(item));
    if (after !== cursors.at(-1)) return;
    lastId = page.last_id;
    patch(list, items.length ? h("ul.list", items) : none());
    patch(pager, (page.has_more || after) && [turnButton("Newer", after), turnButton("Older", page.has_more)]);
  }

  const refreshNow = poll(refresh, { everyMs: REFRESH_MS, signal, report: errors.showOfPoll });
  onPress(pager, "turn", (turn) => {
    if (turn === "Newer") cursors.pop();
    else if (cursors.at(-1) !== lastId) cursors.push(lastId);
    refreshNow();
  });
  return card(title, pager, errors.element, list);
}
