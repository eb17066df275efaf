// One turn of a session, which the server may send more than once.

import { isOutcome, sessionPath, url } from "./api.js";
import { picture } from "./cards.js";
import { el } from "./dom.js";
import { Transcript, userMessage } from "./transcript.js";

export class Turn {
  element = el("div.turn");
  outcome = null;
  #events = [];
  #next = 0; // Where in the events the next to arrive belongs.
  #footer = el("div.after-turn");
  #transcript;

  /** `head` is its `turn` event, and `options` are its transcript's. */
  constructor(head, options) {
    Object.assign(this, { head, options });
    this.#draw([]);
  }

  /** Its events will come again. What the reader has unfolded or typed stays, unless they differ. */
  rewind() {
    this.#next = 0;
  }

  /** Returns whether the event is news. */
  show(event) {
    const known = this.#events[this.#next];
    if (known) {
      // A turn that has ended is the same whether it is streamed or stored, though its events are not.
      const end = this.outcome && this.outcome.code !== "lost" ? this.#events.lastIndexOf(this.outcome) : -1;
      if (this.#next <= end) {
        if (isOutcome(event)) this.#next = end + 1;
        return false;
      }
      if (JSON.stringify(known) === JSON.stringify(event)) {
        this.#next += 1;
        return false;
      }
      this.#draw(this.#events.slice(0, this.#next));
    }
    this.#next = this.#events.push(event);
    this.#transcript.show(event);
    if (isOutcome(event)) {
      this.outcome = event;
      this.#transcript.element.append(this.#footer);
    }
    return true;
  }

  /** Below its answer, and above what was added to the session later. */
  append(element) {
    this.#footer.append(element);
  }

  #draw(events) {
    this.#transcript = new Transcript({ ...this.options, prompt: (text) => this.#prompt(text) });
    this.element.replaceChildren(this.#transcript.element);
    this.#events = [];
    this.outcome = null;
    this.rewind();
    for (const event of events) this.show(event);
  }

  #prompt(text) {
    const { number, is_retry: isRetry, attachments, image_count: length } = this.head;
    if (isRetry) return el("p.aside", {}, "Continued from the last finished step.");
    const images = `${sessionPath(this.options.owner)}/turns/${number}/images`;
    const pictures = Array.from({ length }, (_, at) => picture(`Attached image ${at + 1}`, url(`${images}/${at + 1}`)));
    return userMessage(text, attachments, pictures);
  }
}
