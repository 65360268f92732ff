"use strict";

const keys = {
  j: () => document.getElementById("next")?.click(),
  k: () => document.getElementById("previous")?.click(),
};
document.addEventListener("keydown", (event) => {
  if (!event.ctrlKey && !event.metaKey && !event.altKey) keys[event.key.toLowerCase()]?.();
});

async function showSlide(slide) {
  // At zoom `fullZoom`, one map pixel is one level-0 pixel.
  const map = L.map("map", { crs: L.CRS.Simple, maxZoom: slide.fullZoom + 1, attributionControl: false });
  const place = (x, y) => map.unproject([x, y], slide.fullZoom);
  const area = ({ x, y, width, height }) => L.latLngBounds(place(x, y), place(x + width, y + height));
  const showAll = () => map.fitBounds(area(slide.heatmap));
  const tiles = { tileSize: slide.tileSize, maxZoom: slide.fullZoom + 1, bounds: area(slide.bounds) };
  showAll();
  L.tileLayer(`tiles/{z}/{x}/{y}.jpg${location.search}`, { ...tiles, maxNativeZoom: slide.fullZoom }).addTo(map);
  addScaleBar(map, slide);

  const cells = new Cells(slide, await (await fetch(`cells${location.search}`)).arrayBuffer());
  const heat = heatLayer(slide, cells, tiles).addTo(map);
  const opacity = document.getElementById("opacity");
  let hidden = false;
  const fade = () => heat.setOpacity(hidden ? 0 : Number(opacity.value));
  opacity.addEventListener("input", () => ((hidden = false), fade()));
  fade();
  for (const choice of document.getElementsByName("layer")) {
    choice.addEventListener("change", () => heat.show(Number(choice.value)));
  }

  map.on("mousemove", ({ latlng }) => {
    const { x, y } = map.project(latlng, slide.fullZoom).floor();
    const cell = cells.at(x, y);
    document.querySelectorAll("output").forEach((output, label) => {
      output.textContent = cell ? `${Math.round(cell.probabilities[label] / 2.55)}%` : "";
    });
    const warning = cell?.unfamiliar ? ". Unlike the training data." : "";
    document.getElementById("pointer").textContent = `x ${x}, y ${y}${warning}`;
  });

  const buttons = [...document.querySelectorAll("#foci button")];
  const frame = L.rectangle(area(slide.heatmap), { color: "#1c2530", weight: 2, dashArray: "6 5", fill: false });
  let current = -1;
  const showFocus = (number) => {
    if (!buttons.length) return;
    current = (number + buttons.length) % buttons.length;
    buttons.forEach((button, n) => button.classList.toggle("current", n === current));
    buttons[current].scrollIntoView({ block: "nearest" });
    const bounds = area(slide.foci[current]);
    frame.setBounds(bounds).addTo(map);
    map.fitBounds(bounds, { padding: [30, 30], maxZoom: slide.fullZoom, animate: false });
  };
  buttons.forEach((button, number) => button.addEventListener("click", () => showFocus(number)));
  Object.assign(keys, {
    n: () => showFocus(current + 1),
    p: () => showFocus(Math.max(current, 0) - 1),
    h: () => ((hidden = !hidden), fade()),
    0: showAll,
  });
  document.body.dataset.ready = "true";
}

// Each cell is its label plus one (0 off the tissue), an unfamiliar flag, and each class's probability in 0..255.
class Cells {
  constructor(slide, buffer) {
    this.box = slide.heatmap;
    this.side = slide.cell;
    this.columns = this.box.width / this.side;
    this.rows = this.box.height / this.side;
    this.stride = 2 + slide.colours.length;
    this.bytes = new Uint8Array(buffer);
  }

  get(column, row) {
    const start = (row * this.columns + column) * this.stride;
    if (column < 0 || row < 0 || column >= this.columns || row >= this.rows || !this.bytes[start]) return null;
    const probabilities = this.bytes.subarray(start + 2, start + this.stride);
    return { label: this.bytes[start] - 1, unfamiliar: this.bytes[start + 1] > 0, probabilities };
  }

  at(x, y) {
    return this.get(Math.floor((x - this.box.x) / this.side), Math.floor((y - this.box.y) / this.side));
  }
}

function stripes(pen) {
  const stripe = new OffscreenCanvas(8, 8).getContext("2d");
  stripe.fillStyle = "#fff";
  for (let x = 0; x < 8; x++) for (const y of [0, 1, 2]) stripe.fillRect(x, (8 - x + y) % 8, 1, 1);
  return pen.createPattern(stripe.canvas, "repeat");
}

function heatLayer(slide, cells, options) {
  let chosen = -1;
  const layer = L.gridLayer({ ...options, className: "heat", zIndex: 2 });
  layer.show = (label) => ((chosen = label), layer.redraw());
  layer.createTile = ({ x, y, z }) => {
    const size = slide.tileSize;
    const canvas = Object.assign(document.createElement("canvas"), { width: size, height: size });
    const pen = canvas.getContext("2d");
    const pattern = stripes(pen);
    const zoom = 2 ** (z - slide.fullZoom);
    const [left, top, side] = [cells.box.x * zoom - x * size, cells.box.y * zoom - y * size, cells.side * zoom];
    const visible = (start, count) => [Math.max(0, Math.floor(-start / side)), Math.min(count, (size - start) / side)];
    const [[firstColumn, endColumn], [firstRow, endRow]] = [visible(left, cells.columns), visible(top, cells.rows)];
    for (let row = firstRow; row < endRow; row++) {
      for (let column = firstColumn; column < endColumn; column++) {
        const cell = cells.get(column, row);
        if (!cell) continue;
        const [x0, x1] = [column, column + 1].map((n) => Math.round(left + n * side));
        const [y0, y1] = [row, row + 1].map((n) => Math.round(top + n * side));
        pen.globalAlpha = chosen < 0 ? 1 : cell.probabilities[chosen] / 255;
        for (const style of [slide.colours[chosen < 0 ? cell.label : chosen], ...(cell.unfamiliar ? [pattern] : [])]) {
          pen.fillStyle = style;
          pen.fillRect(x0, y0, x1 - x0, y1 - y0);
          pen.globalAlpha = 1;
        }
        // Close up, colour only frames a cell, so that the tissue keeps its own.
        if (side > 10 && slide.extent * zoom > 150) pen.clearRect(x0 + 5, y0 + 5, x1 - x0 - 10, y1 - y0 - 10);
      }
    }
    return canvas;
  };
  return layer;
}

function addScaleBar(map, slide) {
  const bar = L.DomUtil.create("div", "scale-bar");
  Object.assign(L.control({ position: "bottomleft" }), { onAdd: () => bar }).addTo(map);
  const update = () => {
    const micronsPerPixel = slide.mpp * 2 ** (slide.fullZoom - map.getZoom());
    const decade = 10 ** Math.floor(Math.log10(200 * micronsPerPixel));
    const microns = [5, 2, 1].map((n) => n * decade).find((length) => length <= 200 * micronsPerPixel);
    bar.style.width = `${microns / micronsPerPixel}px`;
    bar.textContent = microns >= 1000 ? `${microns / 1000} mm` : `${microns} µm`;
  };
  map.on("zoomend", update);
  update();
}

const data = document.getElementById("slide");
if (data) showSlide(JSON.parse(data.textContent));
