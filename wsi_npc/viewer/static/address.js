// The view is kept after the # of the address, so that Reload, Back and a copied link return to it.

const view = new URLSearchParams(location.hash.slice(1));

export const openedWith = Object.fromEntries(view);

export function remember(values) {
  for (const [name, value] of Object.entries(values)) {
    if (value === null || value === false) view.delete(name);
    else view.set(name, value);
  }
  history.replaceState(null, "", `#${view}`);
}

addEventListener("hashchange", () => location.reload());
