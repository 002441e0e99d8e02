// Requests to the service. Paths are relative, so the console also works under a proxy's prefix.

import { parseJson } from "./json.js";
import { currentKey, keyHeaders, replaceKey } from "./key.js";

export class ApiError extends Error {
  constructor({ message, code = null, param = null }, status = 0) {
    super(message);
    Object.assign(this, { code, param, status });
  }
}

export function unreachable() {
  const message = "The service does not answer. Check that `promptmill serve` is still running.";
  return new ApiError({ message, code: "unreachable" });
}

export function isAbort(error) {
  return error.name === "AbortError";
}

/** `attempt` takes headers and gives a Response. It is repeated with a new key for as long as the key is refused. */
export async function authorised(attempt) {
  for (;;) {
    const key = currentKey();
    const response = await attempt(keyHeaders(key)).catch((error) => {
      throw isAbort(error) ? error : unreachable();
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await errorOf(response);
    await replaceKey(key);
  }
}

/** Returns the Response of a request that succeeded, or throws an ApiError. */
export function send(method, path, { query = {}, body, headers, signal, timeoutMs } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined));
  return authorised((key) =>
    fetch(search.size ? `${path}?${search}` : path, {
      method,
      headers: { ...key, ...headers, ...(body && { "Content-Type": "application/json" }) },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: timeoutMs ? AbortSignal.timeout(timeoutMs) : signal,
    }),
  );
}

export async function get(path, options) {
  return parseJson(await (await send("GET", path, options)).text());
}

export async function post(path, body, options) {
  return parseJson(await (await send("POST", path, { ...options, body })).text());
}

async function errorOf(response) {
  const reply = await response.json().catch(() => null);
  const message = `The answer was HTTP ${response.status}. Check the service's log, and any proxy in front of it.`;
  return new ApiError(reply?.error?.message ? reply.error : { message }, response.status);
}
