// Saves run one after another, and the page is not left before they have ended.

let queue = Promise.resolve();
let pending = 0;
const unsaved = new Set();

// `task` reports its own failure.
export function inTurn(task) {
  pending++;
  queue = queue.then(task).finally(() => pending--);
  return queue;
}

export const allSaved = () => queue;

export function markUnsaved(topic, isUnsaved) {
  if (isUnsaved) unsaved.add(topic);
  else unsaved.delete(topic);
}

document.addEventListener("click", async (event) => {
  const anchor = event.target.closest("a[href]");
  if (!anchor || !pending || event.defaultPrevented) return;
  event.preventDefault();
  while (pending) await queue;
  if (!unsaved.size) location.assign(anchor.href);
});

addEventListener("beforeunload", (event) => {
  if (pending || unsaved.size) event.preventDefault();
});
