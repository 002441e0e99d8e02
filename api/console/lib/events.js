// The service's server-sent events, read through fetch because EventSource cannot send a key in a header.

import { ApiError, isAbort, send } from "./api.js";
import { parseJson } from "./json.js";

const OPENAI_END = "[DONE]";

/** Yields `{ name, data }` up to the last event. An error event, or a stream that is cut short, throws. */
export async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const blocks = (unread + (await nextText(reader))).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) {
      const [name, text] = [/^event: (.*)/m.exec(block)?.[1], /^data: (.*)/m.exec(block)?.[1]];
      if (text === undefined) continue;
      if (text === OPENAI_END) return;
      const data = parseJson(text);
      if (name !== "done" && data.error) throw new ApiError(data.error);
      yield { name, data };
      if (name === "done") return;
    }
  }
}

/** A job's choice before any of it is written. */
export function emptyChoice() {
  return { text: "", reasoning: "", tool_calls: [] };
}

/** Adds a piece of a stream to the choice. A call's first piece has its id and name. */
export function extendChoice(choice, { text, reasoning, tool_calls: callPieces }) {
  choice.text += text ?? "";
  choice.reasoning += reasoning ?? "";
  for (const { index, ...piece } of callPieces ?? []) {
    if (choice.tool_calls[index]) choice.tool_calls[index].function.arguments += piece.function.arguments;
    else choice.tool_calls[index] = piece;
  }
}

/** Calls `show` with the choices so far, and returns the ended job. */
export async function followJob(id, signal, show) {
  let choices = [];
  for await (const { name, data } of readEvents(await send("GET", `v1/jobs/${id}/stream`, { signal }))) {
    if (name === "done") return data;
    if (name === "reset") choices = [];
    else extendChoice((choices[data.index] ??= emptyChoice()), data);
    show(choices);
  }
}

async function nextText(reader) {
  try {
    const { done, value } = await reader.read();
    if (!done) return value;
  } catch (error) {
    if (isAbort(error)) throw error;
  }
  const message = "The connection was lost before the answer ended. Check the service, and try again.";
  throw new ApiError({ message, code: "unreachable" });
}
