// Says when the server or its database is away, and sends `reconnected` when it is back.

import { api } from "./api.js";
import { $, sleep } from "./dom.js";

const PROBE_MS = 1500;

addEventListener("unreachable", async () => {
  const banner = $("#away");
  if (banner.dataset.probing) return;
  banner.dataset.probing = "true";
  // The first probe comes before the banner, since one dropped request is no outage.
  let about;
  while (!about) {
    try {
      await api("/api/sessions", { query: { limit: 1 } });
      about = await api("/api/about");
    } catch ({ status, message }) {
      if (status <= 500) break;
      const text = `${message} Trying again…`;
      if (banner.textContent !== text) banner.textContent = text;
      banner.hidden = false;
      await sleep(PROBE_MS);
    }
  }
  const wasAway = !banner.hidden;
  banner.hidden = true;
  delete banner.dataset.probing;
  if (wasAway && about) dispatchEvent(new CustomEvent("reconnected", { detail: about }));
});
