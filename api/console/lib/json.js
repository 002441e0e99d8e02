// JSON that keeps 64-bit integers exact. Seeds and users' ids can have more digits than a JavaScript number.

const LONG_INTEGER = /[:[,]\s*-?\d{16}|^-?\d{16}/;

export function parseJson(text) {
  if (!JSON.rawJSON || !LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

export function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}
