import { h } from "../../lib/dom.js";
import { count, counted, duration, rate } from "../../lib/format.js";
import { asText } from "../../lib/json.js";
import { monitor } from "../../lib/monitor.js";
import { meter } from "../../parts/charts.js";

/** The service's own measurements of the last answer. */
export function usageLine({ id, model, seed, usage, timings }) {
  const contextTokens = monitor.models.find((known) => known.id === model)?.context_tokens;
  const speed = timings && ` · ${rate(timings.tokens_per_s)} tok/s · first after ${duration(timings.first_token_s)}`;
  const link = h("a", { href: `#/jobs/${id}` }, counted(usage.completion_tokens, "token"));
  return [
    h("span", link, speed, " · ", h("span.amount", `seed ${asText(seed)}`)),
    h(
      "span.context",
      `Context ${count(usage.total_tokens)} of ${count(contextTokens)}`,
      meter("Context used", contextTokens, { good: usage.total_tokens }),
    ),
  ];
}
