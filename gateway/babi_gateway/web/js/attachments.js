// The files that wait to be sent with a prompt: pasted, dropped or chosen.

import { $, el, icon, toast } from "./dom.js";

const MAX_FILES = 20;
const MAX_BYTES = 5 * 2 ** 20; // In base64, they and the prompt must fit a request of 8 MiB.
const THUMBNAIL_HEIGHT = 80;

export class Attachments {
  #list = el("ul.attachments", { "aria-label": "Attachments" });
  #items = new Map();

  constructor(form) {
    const chooser = el("input", { type: "file", multiple: true, hidden: true });
    const title = "Attach an image or a document";
    form.prepend(this.#list, chooser);
    $(".stop", form).before(el("button.quiet.attach", { type: "button", title, "aria-label": title, onclick: () => chooser.click() }, icon("plus")));
    chooser.onchange = () => {
      this.#add(chooser.files);
      chooser.value = "";
    };
    form.addEventListener("paste", (event) => {
      // Cells that are copied from a spreadsheet come as text and as a picture of it.
      const { files, types } = event.clipboardData;
      if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
      event.preventDefault();
      this.#add(files);
    });
    // Without these, the browser would leave the page to show the file.
    addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
    addEventListener("drop", (event) => {
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      if (form.checkVisibility()) this.#add(event.dataTransfer.files);
      else toast("Files can be attached only in a chat.");
    });
  }

  get files() {
    return [...this.#items.keys()];
  }

  remove(file) {
    this.#items.get(file)?.remove();
    this.#items.delete(file);
  }

  #add(files) {
    for (const file of files) {
      const bytes = this.files.reduce((sum, { size }) => sum + size, file.size);
      if (bytes > MAX_BYTES || this.#items.size >= MAX_FILES) {
        return toast(`${file.name} is not attached: a message takes ${MAX_FILES} files, of ${MAX_BYTES / 2 ** 20} MiB together.`);
      }
      const remove = el("button.quiet", { type: "button", "aria-label": `Remove ${file.name}`, onclick: () => this.remove(file) }, icon("close"));
      const item = this.#list.appendChild(el("li", {}, el("span.clip", {}, file.name), remove));
      this.#items.set(file, item);
      thumbnail(file).then((canvas) => item.prepend(canvas), () => {}); // It may be no image.
    }
  }
}

/** A canvas, since the page's policy lets an image come only from the server. */
async function thumbnail(file) {
  const bitmap = await createImageBitmap(file, { resizeHeight: THUMBNAIL_HEIGHT });
  const canvas = el("canvas", { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  return canvas;
}

/** A file as the chat route takes it. */
export const encoded = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split("base64,")[1] ?? "" });
    reader.onerror = () => reject(new Error(`Cannot read ${file.name}. Attach it again.`));
    reader.readAsDataURL(file);
  });
