// The foci's outlines, and stepping from peak to peak.

import { openedWith, remember } from "./address.js";
import { onKey } from "./keys.js";
import { goClose, map, outline } from "./map.js";
import { slide } from "./server.js";

const rows = [...document.querySelectorAll("#foci li")];
const highlight = L.layerGroup().addTo(map);
let current = -1;

function choose(number) {
  current = number;
  rows.forEach((row, n) => row.classList.toggle("current", n === current));
  rows[current].scrollIntoView({ block: "nearest" });
  highlight.clearLayers();
  outline(slide.foci[current].polygons, { color: "#00ffd0", weight: 3, className: "current-focus" }, "#1c2530")
    .addTo(highlight);
  remember({ focus: current + 1 });
}

function goTo(number) {
  choose((number + rows.length) % rows.length);
  goClose(slide.foci[current].peak);
}

// A verdict is given only on a focus that has been shown.
function judge(verdict) {
  const button = rows[current]?.querySelector(`[value=${verdict}]`);
  if (!button) return;
  if (button.getAttribute("aria-pressed") !== "true") button.click();
  if (current + 1 < rows.length) goTo(current + 1);
}

outline(slide.foci.flatMap(({ polygons }) => polygons), { weight: 1.5 }).addTo(map);
rows.forEach((row, number) => row.querySelector(".focus").addEventListener("click", () => goTo(number)));
onKey("n", () => goTo(current + 1));
onKey("p", () => goTo(Math.max(current, 0) - 1));
onKey("a", () => judge("accepted"));
onKey("x", () => judge("rejected"));
if (rows[openedWith.focus - 1]) choose(openedWith.focus - 1);
