// The heatmap's layers, their legend and the readout.

import { openedWith, remember } from "./address.js";
import { ALL_CLASSES, Cells } from "./cells.js";
import { onKey } from "./keys.js";
import { map, pointedAt, tileOptions } from "./map.js";
import { byId, element, press, swatch } from "./page.js";
import { get, slide } from "./server.js";

const MARKS_OPACITY = 0.85;

export const recorded = new Cells(await get("cells"));
let cells = recorded;
let layerName = openedWith.layer ?? null;
let isHidden = "hidden" in openedWith;

const layer = () => cells.classes.findIndex(({ name }) => name === layerName);

function canvasLayer(className, zIndex, draw) {
  const grid = L.gridLayer({ ...tileOptions, className, zIndex });
  grid.createTile = (tile) => {
    const canvas = element("canvas", { width: slide.tileSize, height: slide.tileSize });
    draw(canvas.getContext("2d"), tile);
    return canvas;
  };
  return grid;
}

// Under the colours the stain is greyed, or it would shift them towards each other and away from the legend.
const grey = canvasLayer("grey", 2, (pen, tile) => cells.drawGrey(pen, tile));
const heat = canvasLayer("heat", 3, (pen, tile) => cells.drawClasses(pen, tile, layer()));
const marks = canvasLayer("marks", 4, (pen, tile) => cells.drawMarks(pen, tile));

function chooseLayer(name) {
  layerName = name;
  remember({ layer: name });
  byId("layers").querySelectorAll("input")[layer() + 1].checked = true;
  byId("scale").hidden = layer() === ALL_CLASSES;
  heat.remove().addTo(map); // Leaflet's own redraw misplaces tiles between whole zoom levels
}

function layerChoice(name, ...parts) {
  const radio = element("input", { type: "radio", name: "layer", onchange: () => chooseLayer(name) });
  return element("label", { className: "choice" }, radio, ...parts);
}

export function showCells(shown) {
  cells = shown;
  const text = (name) => element("span", { className: "text" }, name);
  byId("layers").replaceChildren(
    layerChoice(null, text("All classes"), element("kbd", {}, "v")),
    ...cells.classes.map(({ name, colour }) => layerChoice(name, swatch(colour), text(name), element("output"))),
  );
  chooseLayer(layerName);
  readOut();
}

function readOut() {
  const place = pointedAt();
  const { name, mark, probabilities } = cells.at(place);
  byId("layers").querySelectorAll("output").forEach((output, label) => {
    output.textContent = probabilities ? `${(100 * probabilities[label]).toFixed(1)}%` : "";
  });
  const words = [name ?? "Not assessed", mark?.toLowerCase()].filter(Boolean).join(": ");
  byId("pointer").replaceChildren(element("b", {}, words), element("br"), `x ${place[0]}, y ${place[1]}`);
}

function fade() {
  const opacity = isHidden ? 0 : byId("opacity").valueAsNumber;
  grey.setOpacity(Math.min(1, 2 * opacity));
  heat.setOpacity(opacity);
  marks.setOpacity(opacity && MARKS_OPACITY);
  byId("hidden-flag").hidden = opacity > 0;
  byId("map").classList.toggle("bare", !opacity);
  press(byId("hide"), isHidden);
}

byId("hide").addEventListener("click", () => {
  isHidden = !isHidden;
  remember({ hidden: isHidden });
  fade();
});
byId("opacity").addEventListener("input", ({ target }) => {
  isHidden = false;
  remember({ hidden: false, opacity: target.value });
  fade();
});
onKey("v", () => chooseLayer(cells.classes[layer() + 1]?.name ?? null));
map.on("mousemove mouseout moveend", readOut);

const striped = (colour) => `repeating-linear-gradient(135deg, ${colour} 0 3px, #1c2530 3px 4px, #e6c8dc 4px 6px)`;
byId("marks").append(...cells.legend.map(({ name, colour }) => element("span", {}, swatch(striped(colour)), name)));
byId("gradient").style.background = `linear-gradient(to right, ${cells.scale})`;
if (openedWith.opacity) byId("opacity").value = openedWith.opacity;
fade();
grey.addTo(map);
marks.addTo(map);
showCells(recorded);
