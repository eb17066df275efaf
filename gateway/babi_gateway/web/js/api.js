// Talks to the server.

import { sleep, toast } from "./dom.js";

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
    if (error.name === "AbortError") throw error;
    dispatchEvent(new Event("unreachable"));
    throw new Error("Cannot reach Babi. Is “babi serve” still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  if (response.status > 500) dispatchEvent(new Event("unreachable")); // Its database, or from a proxy.
  const { message = `${response.status} ${response.statusText}` } = await response.json().catch(() => ({}));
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

/** Starts a turn, a comparison, a workflow or a bench. It is followed by its source, as from any other tab. */
export async function startJob(path, body) {
  const response = await request(path, { body });
  response.body?.cancel();
  return sourceOf(response);
}

export const isOutcome = ({ type }) => type === "done" || type === "error";

/** The event inside a worker's, however deep. */
export const ownEvent = (event) => (event.type === "worker" ? ownEvent(event.event) : event);

/** Yields each of a feed's events once, from the first, however often the connection drops. */
export async function* follow({ id, feed }, signal, response = null) {
  let lastId = `${feed}-0`;
  const connect = () => request(`${sessionPath(id)}/events`, { headers: { "Last-Event-ID": lastId }, signal });
  for (let failures = 0; ; response = null) {
    try {
      for await (const frame of frames(response ?? (await connect()), signal)) {
        [lastId, failures] = [frame.id, 0];
        yield frame.event;
      }
      return;
    } catch (error) {
      await beforeReconnecting(error, ++failures, signal);
    }
  }
}

/** Yields a session's last turns and every later one, until it is deleted. A turn may come again. */
export async function* followSession(id, last, signal) {
  const headers = {};
  for (let failures = 0; ; ) {
    // A browser has six connections to a server for all of its tabs, so a hidden tab holds none.
    while (document.hidden) await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
    const shown = new AbortController();
    addEventListener("visibilitychange", () => shown.abort(), { signal: shown.signal });
    try {
      const either = AbortSignal.any([signal, shown.signal]);
      const response = await request(`${sessionPath(id)}/follow`, { query: { last }, headers, signal: either });
      for await (const { id: frameId, event } of frames(response, either)) {
        if (event.type === "deleted") return;
        if (event.type === "turn") headers["Last-Event-ID"] = frameId;
        failures = 0;
        yield event;
      }
      throw new Error("The stream ended.");
    } catch (error) {
      if (signal.aborted || !shown.signal.aborted) await beforeReconnecting(error, ++failures, signal);
    } finally {
      shown.abort();
    }
  }
}

async function beforeReconnecting(error, failures, signal) {
  if (signal.aborted || error.status < 500) throw error;
  if (failures === 3 && error.status === 500) toast(`${error.message} Trying again…`);
  await sleep(Math.min(200 * failures, 2000));
}

async function* frames(response, signal) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read; !(read = await reader.read()).done; ) {
    unfinished += read.value;
    if (!read.value.includes("\n")) continue;
    const parts = unfinished.split("\n\n");
    unfinished = parts.pop();
    for (const part of parts) {
      const [, id, data] = /^(?:id: ([^\n]*)\n)?data: (.*)$/s.exec(part) ?? [];
      signal.throwIfAborted();
      if (!data) continue;
      const event = JSON.parse(data);
      if (event.type === "disconnected") throw new Refusal(503, event.message);
      yield { id, event };
    }
  }
}
