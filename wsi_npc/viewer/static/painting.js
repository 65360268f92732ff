// Painting cells with a class.

import { recorded } from "./heatmap.js";
import { onKey } from "./keys.js";
import { map, outline, square, toSlide } from "./map.js";
import { byId, element, press, swatch, trouble } from "./page.js";
import { inTurn } from "./saving.js";
import { get, post, slide } from "./server.js";

const ERASER = { name: "", colour: "#ffffff" };
const NEW_CLASS_COLOUR = "#1c2530";

const [painted, wet] = [L.layerGroup().addTo(map), L.layerGroup().addTo(map)];
const brushes = new Map(recorded.classes.map((brush) => [brush.name, brush]));
let chosen = recorded.classes[0].name;
let isPainting = false;
let stroke = null;

// Tells of each class that the reader chooses.
export const choices = new EventTarget();

const brushOf = (name) => brushes.get(name) ?? ERASER;

function showBrushes() {
  byId("brushes").replaceChildren(...[...brushes.values(), ERASER].map(({ name, colour }, n) => {
    const digit = name ? (n < 9 ? n + 1 : null) : 0;
    const button = element("button", { onclick: () => choose(name) }, name ? swatch(colour) : "", name || "Erase");
    if (digit !== null) {
      button.dataset.key = `shift+${digit}`;
      button.append(" ", element("kbd", { ariaHidden: "true" }, `⇧${digit}`));
    }
    press(button, name === chosen);
    return button;
  }));
  byId("paint-flag").textContent = `${chosen ? `Painting ${chosen}` : "Erasing"}. Arrows pan; Esc stops.`;
}

function choose(name) {
  chosen = name;
  showBrushes();
  choices.dispatchEvent(new CustomEvent("class", { detail: name }));
}

function showCorrections(corrections) {
  painted.clearLayers();
  for (const { name, colour, polygons } of corrections) {
    brushes.set(name, { name, colour });
    const style = { color: colour, weight: 3, fill: true, fillOpacity: 0.3, className: "correction" };
    outline(polygons, style).addTo(painted);
  }
  showBrushes();
}

function send(path, body, failure) {
  return inTurn(async () => {
    try {
      showCorrections(await post(path, body));
      trouble("paint");
      return true;
    } catch (error) {
      trouble("paint", `${failure} ${error.message}`);
      return false;
    }
  });
}

export function paint(name, corners, side) {
  return send("paint", { name, corners, side }, "Your correction is not saved.");
}

export function setPainting(wanted) {
  isPainting = wanted;
  for (const handler of [map.dragging, map.doubleClickZoom, map.boxZoom]) handler[wanted ? "disable" : "enable"]();
  byId("map").classList.toggle("painting", wanted);
  byId("paint-flag").hidden = !wanted;
  press(byId("paint"), wanted);
}

// Where patches overlap, a brush of 1 is still a whole patch, since less would label none.
function dab(place) {
  const width = Number(byId("brush").value) * Math.ceil(slide.extent / recorded.side);
  const [column, row] = recorded.locate(place).map((n) => n - Math.floor((width - 1) / 2));
  const corner = recorded.corner(column, row);
  stroke.side = width * recorded.side;
  if (stroke.corners.has(String(corner))) return;
  stroke.corners.set(String(corner), corner);
  const style = { color: brushOf(chosen).colour, weight: 0, fill: true, fillOpacity: 0.6 };
  outline([square(corner, stroke.side)], style, "none").addTo(stroke.shown);
}

// A quick hand leaves gaps between the pointer's events.
function dragTo(event) {
  const [x, y] = toSlide(map.mouseEventToLatLng(event));
  const [lastX, lastY] = stroke.last ?? [x, y];
  const steps = Math.ceil(2 * Math.hypot(x - lastX, y - lastY) / recorded.side) || 1;
  for (let n = 1; n <= steps; n++) dab([lastX + (x - lastX) * n / steps, lastY + (y - lastY) * n / steps]);
  stroke.last = [x, y];
}

async function endStroke() {
  if (!stroke) return;
  const { corners, side, shown } = stroke;
  stroke = null;
  await paint(chosen, [...corners.values()], side);
  wet.removeLayer(shown);
}

byId("map").addEventListener("pointerdown", (event) => {
  if (!isPainting || event.button !== 0 || event.target.closest(".leaflet-control")) return;
  byId("map").setPointerCapture(event.pointerId);
  stroke = { corners: new Map(), shown: L.layerGroup().addTo(wet) };
  dragTo(event);
});
byId("map").addEventListener("pointermove", (event) => stroke && dragTo(event));
byId("map").addEventListener("pointerup", endStroke);
byId("map").addEventListener("pointercancel", endStroke);
byId("paint").addEventListener("click", () => setPainting(!isPainting));
byId("undo").addEventListener("click", () => send("undo", {}, "Nothing was undone."));
byId("new-class").addEventListener("submit", (event) => {
  event.preventDefault();
  const [field] = event.target.elements;
  const typed = field.value.trim();
  const name = [...brushes.keys()].find((known) => known.toLowerCase() === typed.toLowerCase()) ?? typed;
  if (name && !brushes.has(name)) brushes.set(name, { name, colour: NEW_CLASS_COLOUR });
  field.value = "";
  field.blur();
  choose(name);
});
onKey("escape", () => setPainting(false));

showBrushes();
await get("corrections").then(showCorrections, (error) => trouble("paint", error.message));
