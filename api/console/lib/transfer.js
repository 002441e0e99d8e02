// Files to and from the service, with progress.

import { ApiError, authorised, send } from "./api.js";
import { h } from "./dom.js";

const KEEP_DOWNLOAD_MS = 60_000;

/** Returns the file object. It uses XMLHttpRequest, since fetch reports no progress of an upload. */
export async function upload(file, signal, onProgress) {
  const form = new FormData();
  form.append("purpose", "batch");
  form.append("file", file);
  const attempt = (headers) =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const request = new XMLHttpRequest();
      request.open("POST", "v1/files");
      for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
      request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
      request.onload = () => resolve(new Response(request.response, { status: request.status }));
      request.onerror = reject;
      request.onabort = () => reject(signal.reason);
      signal.addEventListener("abort", () => request.abort());
      request.send(form);
    });
  return (await authorised(attempt)).json();
}

/** A link cannot carry the key, so the reply is fetched and then saved as a blob. */
export async function download(path, query, filename, signal, onProgress) {
  const response = await send("GET", path, { query, signal });
  let receivedBytes = 0;
  const counter = new TransformStream({
    transform(chunk, controller) {
      onProgress((receivedBytes += chunk.length));
      controller.enqueue(chunk);
    },
  });
  const headers = { "Content-Type": "application/octet-stream" };
  const blob = await new Response(response.body.pipeThrough(counter), { headers }).blob().catch(() => {
    signal.throwIfAborted();
    throw new ApiError({
      message: "The download broke off. Try again, or use `promptmill results` for a very large file.",
    });
  });
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(url), KEEP_DOWNLOAD_MS);
}
