// Small things that every part of a page needs.

export const byId = (id) => document.getElementById(id);

// Text only ever enters a page as text.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function swatch(background) {
  const made = element("span", { className: "swatch" });
  made.style.background = background;
  return made;
}

export function press(button, isPressed) {
  button.setAttribute("aria-pressed", isPressed);
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

const troubles = new Map();

// One notice for each topic, until it is given no text.
export function trouble(topic, text) {
  troubles.get(topic)?.remove();
  if (!text) return;
  troubles.set(topic, element("p", { className: "notice trouble" }, text));
  byId("troubles").append(troubles.get(topic));
}
