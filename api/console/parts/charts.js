// Bars and charts. They are SVG because the Content-Security-Policy allows no style attribute to give a width.

import { h, svg } from "../lib/dom.js";
import { compact, counted, duration, rate } from "../lib/format.js";

const STRETCHED = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };
const SHORTEST_SPAN_MS = 60_000;
const LONGEST_STEP_MS = 75_000; // a browser wakes a hidden tab once a minute

/** `parts` maps a tone, such as "good", to its amount out of `total`. */
export function meter(label, total, parts) {
  let start = 0;
  const segments = Object.entries(parts).map(([tone, amount]) => {
    const width = total ? (100 * amount) / total : 0;
    start += width;
    return svg(`rect.${tone}`, { x: start - width, width, height: 100 });
  });
  const attributes = { role: "progressbar", "aria-label": label, "aria-valuenow": Math.floor(start + 1e-9) };
  return h("div.meter", attributes, svg("svg", { ...STRETCHED, "aria-hidden": "true" }, segments));
}

export function speedChart(speeds) {
  const endMs = speeds.at(-1).timeMs;
  const spanMs = Math.max(SHORTEST_SPAN_MS, endMs - speeds[0].timeMs);
  const peak = Math.max(...speeds.map((speed) => speed.tokensPerS ?? 0));
  const top = roundAbove(Math.max(10, peak * 1.05));
  const pointOf = ({ timeMs, tokensPerS }) => [100 - (100 * (endMs - timeMs)) / spanMs, 100 - (100 * tokensPerS) / top];
  const curves = unbroken(speeds).map((stretch) => stretch.map(pointOf));
  return h(
    "div.speed-chart",
    { role: "img", "aria-label": `Tokens a second over time, with a peak of ${rate(peak)}` },
    h(
      "div.axis.upright",
      [top, top / 2, 0].map((level) => h("span", compact(level))),
    ),
    svg(
      "svg",
      { ...STRETCHED, "aria-hidden": "true" },
      svg("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      curves.map((points) => [
        svg("polygon.area", { points: [[points[0][0], 100], ...points, [points.at(-1)[0], 100]].join(" ") }),
        svg("polyline.line", { points: points.join(" ") }),
      ]),
    ),
    h("div.axis", h("span", `${duration(spanMs / 1000)} ago`), h("span", "now")),
  );
}

/** The stretches in which the speed is known: not while the service was away, or this computer asleep. */
function unbroken(speeds) {
  const stretches = [[]];
  speeds.forEach((speed, index) => {
    if (speed.tokensPerS === null || speed.timeMs - speeds[index - 1]?.timeMs > LONGEST_STEP_MS) stretches.push([]);
    if (speed.tokensPerS !== null) stretches.at(-1).push(speed);
  });
  return stretches.filter((stretch) => stretch.length);
}

/** `bins` are the service's; `shown` turns an edge into text. */
export function histogram(title, bins, shown) {
  const most = Math.max(...bins.map((bin) => bin.rows));
  const width = 100 / bins.length;
  const described = (bin) => `${shown(bin.start)} to under ${shown(bin.end)}: ${counted(bin.rows, "row")}`;
  const bars = bins.map((bin, index) => {
    const height = bin.rows && Math.max(2, (100 * bin.rows) / most);
    const barWidth = Math.min(20, 0.84 * width);
    const place = { x: (index + 0.5) * width - barWidth / 2, y: 100 - height, width: barWidth, height };
    return svg("rect", place, svg("title", described(bin)));
  });
  return h(
    "figure.histogram",
    h("figcaption", title),
    svg("svg", { ...STRETCHED, role: "img", "aria-label": bins.map(described).join("; ") }, bars),
    h("div.axis", h("span", shown(bins[0].start)), h("span", shown(bins.at(-1).end))),
  );
}

function roundAbove(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => power * factor >= value);
}
