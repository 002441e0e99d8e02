// One streamed completion. OpenAI's routes split the thinking from the answer, and cancel the job if we hang up.

import { get, isAbort, send } from "../../lib/api.js";
import { readEvents } from "../../lib/events.js";

const WAIT_FOR_END_S = 5;

/**
 * Calls `onText(thinking, content)` with each new piece. Returns the content so far however the stream ended,
 * with the job if it can be read and the error if there was one. Being stopped is no error.
 */
export async function generate(path, body, signal, onText) {
  const result = { content: "", job: null, error: null };
  let jobId = null;
  try {
    const response = await send("POST", path, { body, signal });
    jobId = response.headers.get("x-request-id");
    for await (const { data } of readEvents(response)) {
      const [{ delta, text }] = data.choices;
      const content = text ?? delta.content ?? "";
      result.content += content;
      onText(delta?.reasoning_content ?? "", content);
    }
  } catch (error) {
    if (!isAbort(error)) return { ...result, error };
  }
  try {
    return { ...result, job: jobId && (await get(`v1/jobs/${jobId}`, { query: { wait: WAIT_FOR_END_S } })) };
  } catch (error) {
    return { ...result, error };
  }
}
