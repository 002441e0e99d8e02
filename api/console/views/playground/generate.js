// One streamed completion. It goes through OpenAI's routes, which cancel the job if the tab is closed.

import { get, isAbort, post, send } from "../../lib/api.js";
import { emptyChoice, extendChoice, readEvents } from "../../lib/events.js";

/**
 * Calls `show` with the choice so far. Returns the choice however the stream ended, with the job if it can be read
 * and the error if there was one. Being stopped is no error.
 */
export async function generate(path, request, signal, show) {
  const streamed = emptyChoice();
  let jobId = null;
  try {
    const response = await send("POST", path, { body: { ...request, stream: true }, signal });
    jobId = response.headers.get("x-request-id");
    for await (const { data } of readEvents(response)) {
      const [{ delta, text }] = data.choices;
      extendChoice(streamed, { ...delta, text: text ?? delta.content, reasoning: delta?.reasoning_content });
      show(streamed);
    }
  } catch (error) {
    if (!isAbort(error)) return { choice: streamed, error };
  }
  try {
    // The worker is ahead of the stream, so a stopped job has more text than was shown, and may have ended by itself.
    const job = jobId && (await (signal.aborted ? post(`v1/jobs/${jobId}/cancel`) : get(`v1/jobs/${jobId}`)));
    return { choice: job?.choices[0] ?? { ...streamed, finish_reason: "cancelled" }, job };
  } catch (error) {
    return { choice: streamed, error };
  }
}
