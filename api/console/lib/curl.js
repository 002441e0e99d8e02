// A request as a command for sh, bash, zsh or fish.

// A terminal acts on control characters, invisible ones can disguise a command, and fish reads \\ inside quotes.
const UNSAFE_TO_PASTE = /\\\\|[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** The command names the key's variable and never holds the key, so it is safe to share. */
export function curlCommand(url, body, needsKey) {
  const json = JSON.stringify(body).replace(UNSAFE_TO_PASTE, (found) => escaped(found === "\\\\" ? "\\" : found));
  return [
    `curl -sS ${quoted(url)}`,
    ...(needsKey ? ['-H "Authorization: Bearer $PROMPTMILL_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `--data-raw ${quoted(json)}`,
  ].join(" \\\n  ");
}

function escaped(character) {
  return character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function quoted(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
