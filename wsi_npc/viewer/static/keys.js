// The keyboard. A control with a `data-key` is clicked by that key.

const actions = new Map();

export function onKey(name, action) {
  actions.set(name, [...(actions.get(name) ?? []), action]);
}

const isForText = (control) => control.matches("textarea, input:not([type=radio], [type=range])");

// Digits go by their place on the keyboard, since some layouts need Shift to type them.
function nameOf(event) {
  const digit = event.code.match(/^Digit(\d)$/)?.[1];
  return digit && !"+-".includes(event.key) ? (event.shiftKey ? `shift+${digit}` : digit) : event.key.toLowerCase();
}

document.addEventListener("keydown", (event) => {
  const { target } = event;
  const name = nameOf(event);
  const isArrow = name.startsWith("arrow");
  if (isForText(target)) {
    if (name === "escape") target.blur();
    return;
  }
  if (event.altKey || ((event.ctrlKey || event.metaKey) && name !== "z")) return;
  if (document.querySelector("dialog[open]") || (isArrow && target.matches("input, select"))) return;
  if (event.repeat && !isArrow) return; // a key that is held too long must not accept every focus
  const control = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === name);
  if (control || actions.has(name)) event.preventDefault();
  control?.click();
  for (const action of actions.get(name) ?? []) action();
});

// After the mouse has used a control, the arrows move the map again.
document.addEventListener("click", ({ detail }) => {
  const leave = () => document.activeElement.matches("[type=radio], [type=range]") && document.activeElement.blur();
  if (detail) setTimeout(leave);
});
document.addEventListener("change", ({ target }) => target.matches("select") && target.blur());
