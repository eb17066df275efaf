// A click counts only on what the user has had time to see.

const SETTLE_MS = 500;
const CONTROLS = "button, a, label, summary";

let clicked = null;

/** For a button that has just appeared, perhaps under a pointer that was aimed at something else. */
export function ignoreEarlyClicks(button) {
  button.ariaDisabled = "true";
  setTimeout(() => (button.ariaDisabled = null), SETTLE_MS);
  return button;
}

// The second click of a double click would repeat an action, or hit what has taken the first's place.
addEventListener(
  "click",
  (event) => {
    const control = event.target.closest(CONTROLS);
    const isToggle = control === clicked && control?.matches("a, label, summary, #theme, [aria-expanded]");
    if (event.detail <= 1) clicked = control;
    if (control && ((event.detail > 1 && !isToggle) || control.ariaDisabled === "true")) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);
