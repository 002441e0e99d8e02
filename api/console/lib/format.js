// Numbers, times and names as people read them.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function count(number) {
  return number === null || number === undefined ? UNKNOWN : whole.format(number);
}

export function compact(number) {
  return short.format(number);
}

export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function percent(share) {
  if (share === null) return UNKNOWN;
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

export function rate(perS) {
  return perS > 0 && perS < 10 ? perS.toFixed(1) : count(perS);
}

export function duration(seconds) {
  if (seconds === null || seconds === undefined) return UNKNOWN;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))} s`;
  const inTwoUnits = (small, perLarge, largeUnit, smallUnit) =>
    `${Math.floor(small / perLarge)} ${largeUnit}${small % perLarge ? ` ${small % perLarge} ${smallUnit}` : ""}`;
  const [wholeSeconds, minutes, hours] = [1, 60, 3600].map((unit) => Math.round(seconds / unit));
  if (wholeSeconds < 60) return `${wholeSeconds} s`;
  if (minutes < 10) return inTwoUnits(wholeSeconds, 60, "min", "s");
  if (minutes < 60) return `${minutes} min`;
  return hours < 48 ? inTwoUnits(minutes, 60, "h", "min") : inTwoUnits(hours, 24, "d", "h");
}

export function moment(unixS) {
  return clock.format(unixS * 1000);
}

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB"][power]}`;
}

/** A name without the ending of an input file. */
export function withoutEnding(name) {
  return name.replace(/(\.(jsonl?|ndjson|csv|tsv|tab|txt|xlsx|parquet))?(\.gz)?$/i, "");
}

/** `context_length_exceeded` as "Context length exceeded". */
export function words(code) {
  return code[0].toUpperCase() + code.slice(1).replaceAll("_", " ").replace("json", "JSON");
}

/** [0, 1, 2, 5] as "0–2, 5". */
export function ranges(numbers) {
  const all = new Set(numbers);
  const starts = numbers.filter((number) => !all.has(number - 1));
  const ends = numbers.filter((number) => !all.has(number + 1));
  return starts.map((start, index) => (start === ends[index] ? start : `${start}–${ends[index]}`)).join(", ");
}

/** The start of a text. A list shows a few lines, and laying out megabytes for them would be slow. */
export function excerpt(text, maxChars = 400) {
  return text.length > maxChars ? `${text.slice(0, maxChars).replace(/[\ud800-\udbff]$/, "")}…` : text;
}
