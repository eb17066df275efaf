// Talks to the server.

import { sleep, toast } from "./dom.js";

const RECONNECTS = 30;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The cookie counts only together with the page's key. */
export function url(path, query = {}) {
  return `${path}?${new URLSearchParams({ ...query, page: localStorage.getItem("key") ?? "" })}`;
}

export const sessionPath = (id) => `/api/sessions/${encodeURIComponent(id)}`;

export async function request(path, { body, query, headers, ...options } = {}) {
  const response = await fetch(url(path, query), {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body, (_, value) => value?.toWellFormed?.() ?? value),
    headers: { "Content-Type": "application/json", ...headers },
    ...options,
  }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("Cannot reach Babi. Is `babi serve` still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  const { message } = await response.json().catch(() => ({ message: response.statusText }));
  throw new Refusal(response.status, message);
}

export const api = async (path, options) => (await request(path, options)).json();

export async function signIn(token) {
  const { key } = await api("/api/login", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  localStorage.setItem("key", key);
}

export const interrupt = (id) => api(`${sessionPath(id)}/interrupt`, { method: "POST" });

/** Which session and feed a stream belongs to. */
export const sourceOf = (response) => ({
  id: decodeURIComponent(response.headers.get("X-Session-Id")),
  feed: response.headers.get("X-Feed-Id"),
});

/** Yields each of a feed's events once, from the first, however often the connection drops. */
export async function* follow({ id, feed }, signal, response = null) {
  let lastId = `${feed}-0`;
  for (let failures = 0; ; response = null) {
    try {
      response ??= await request(`${sessionPath(id)}/events`, { headers: { "Last-Event-ID": lastId }, signal });
      failures = 0;
      for await (const frame of frames(response)) {
        const [, frameId, data] = /^id: ([^\n]*)\ndata: (.*)$/s.exec(frame) ?? [];
        signal.throwIfAborted();
        if (!data) continue;
        lastId = frameId;
        yield JSON.parse(data);
      }
      return;
    } catch (error) {
      if (signal.aborted || error instanceof Refusal || ++failures > RECONNECTS) throw error;
      if (failures === 3) toast("The connection is lost. Trying again…");
      await sleep(Math.min(200 * failures, 2000));
    }
  }
}

async function* frames(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read; !(read = await reader.read()).done; ) {
    const parts = (unfinished + read.value).split("\n\n");
    unfinished = parts.pop();
    yield* parts;
  }
}
