// The slide's pixels, and moving over them. Places are [x, y] in level-0 pixels.

import { openedWith, remember } from "./address.js";
import { onKey } from "./keys.js";
import { byId, element } from "./page.js";
import { link, slide } from "./server.js";

const MICRONS_PER_PIXEL_AT_1X = 10;
const PAN_PIXELS = 160;

// At zoom `fullZoom`, one screen pixel is one level-0 pixel.
const zoomFor = (power) => slide.fullZoom + Math.log2(power * slide.mpp / MICRONS_PER_PIXEL_AT_1X);
export const micronsPerPixel = (zoom) => slide.mpp * 2 ** (slide.fullZoom - zoom);
const maxZoom = Math.max(slide.fullZoom + 1, zoomFor(40));

// Without animation, no key can arrive in the middle of a move.
export const map = L.map("map", {
  crs: L.CRS.Simple,
  minZoom: 0,
  maxZoom,
  zoomSnap: 0,
  wheelPxPerZoomLevel: 40,
  zoomAnimation: false,
  fadeAnimation: false,
  inertia: false,
  keyboard: false,
  attributionControl: false,
});

export const toMap = (place) => map.unproject(place, slide.fullZoom);
export const area = ({ x, y, width, height }) => L.latLngBounds(toMap([x, y]), toMap([x + width, y + height]));
export const tileOptions = { tileSize: slide.tileSize, maxZoom: Math.ceil(maxZoom), bounds: area(slide.bounds) };

export function toSlide(position) {
  const { x, y } = map.project(position, slide.fullZoom).round();
  return [x, y];
}

export function goClose(place) {
  map.setView(toMap(place), Math.min(zoomFor(20), slide.fullZoom + 1), { animate: false });
}

// A line with a border of another shade shows on pale and on dark tissue.
export function outline(polygons, style = {}, border = "#fff") {
  const rings = polygons.map((polygon) => polygon.map((ring) => ring.map(toMap)));
  const line = { color: "#1c2530", weight: 2, fill: false, interactive: false, ...style };
  const under = { color: border, weight: line.weight + 3, fill: false, interactive: false };
  return L.layerGroup([L.polygon(rings, under), L.polygon(rings, line)]);
}

export function square([x, y], side) {
  return [[[x, y], [x + side, y], [x + side, y + side], [x, y + side]]];
}

let pointer = null;
map.on("mousemove", ({ containerPoint }) => (pointer = containerPoint));
map.on("mouseout", () => (pointer = null));

// What is under the pointer now, or in the middle while the pointer is elsewhere.
export function pointedAt() {
  return toSlide(pointer ? map.containerPointToLatLng(pointer) : map.getCenter());
}

const scaleBar = element("div", { className: "scale-bar" });
Object.assign(L.control({ position: "bottomleft" }), { onAdd: () => scaleBar }).addTo(map);

map.on("moveend", () => {
  const perPixel = micronsPerPixel(map.getZoom());
  const decade = 10 ** Math.floor(Math.log10(200 * perPixel));
  const microns = [5, 2].map((n) => n * decade).find((length) => length <= 200 * perPixel) ?? decade;
  scaleBar.style.width = `${microns / perPixel}px`;
  scaleBar.textContent = microns >= 1000 ? `${microns / 1000} mm` : `${microns} µm`;
  const power = MICRONS_PER_PIXEL_AT_1X / perPixel;
  byId("magnification").textContent = `${Number(power.toPrecision(2))}×`;
  const [x, y] = toSlide(map.getCenter());
  remember({ x, y, power: Number(power.toPrecision(5)) });
});

const fit = (box) => map.fitBounds(area(box), { padding: [12, 12], animate: false });
byId("tissue").addEventListener("click", () => fit(slide.tissue));
byId("whole").addEventListener("click", () => fit(slide.bounds));
byId("show-keys").addEventListener("click", () => byId("keys").showModal());
for (const button of document.querySelectorAll("[data-power]")) {
  button.addEventListener("click", () => map.setZoom(zoomFor(Number(button.dataset.power))));
}
for (const [name, [x, y]] of Object.entries({ left: [-1, 0], right: [1, 0], up: [0, -1], down: [0, 1] })) {
  onKey(`arrow${name}`, () => map.panBy([x * PAN_PIXELS, y * PAN_PIXELS], { animate: false }));
}
for (const [name, step] of Object.entries({ "+": 1, "=": 1, "-": -1 })) onKey(name, () => map.zoomIn(step));
new ResizeObserver(() => map.invalidateSize()).observe(byId("map"));

const [x, y, power] = [openedWith.x, openedWith.y, openedWith.power].map(Number);
if (Number.isFinite(x + y) && power > 0) map.setView(toMap([x, y]), zoomFor(power));
else fit(slide.tissue);

// Not a file, since it is needed most when the server has stopped.
const NOT_LOADED = `<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256">
  <rect width="256" height="256" fill="#282828"/>
  <path d="M0 0L256 256M256 0L0 256" stroke="#c81e1e" stroke-width="3"/>
  <text x="128" y="56" fill="#fff" font-family="sans-serif" font-size="18" text-anchor="middle">Not loaded</text>
</svg>`;
const errorTileUrl = `data:image/svg+xml,${encodeURIComponent(NOT_LOADED)}`;
const pixels = L.tileLayer(link("tiles/{z}/{x}/{y}.jpg"), {
  ...tileOptions,
  maxNativeZoom: slide.fullZoom,
  errorTileUrl,
});
const failed = new Map();
pixels.on("tileerror", ({ tile, coords }) => failed.has(tile) || failed.set(tile, pixels.getTileUrl(coords)));
pixels.on("tileunload", ({ tile }) => failed.delete(tile));
pixels.addTo(map);

export function retryTiles() {
  for (const [tile, address] of failed) tile.src = address;
  failed.clear();
}
