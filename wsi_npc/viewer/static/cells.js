// A heatmap's cells, and drawing them onto one tile of the map.

import { micronsPerPixel } from "./map.js";
import { slide } from "./server.js";

export const ALL_CLASSES = -1;

const CLOSE_MICRONS_PER_PIXEL = 1.5;

function unpacked(text, Kind) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = characters.charCodeAt(n);
  return new Kind(bytes.buffer);
}

function stripes(pen, colour) {
  const stripe = new OffscreenCanvas(8, 8).getContext("2d");
  for (const [style, offsets] of [[colour, [0, 1, 2]], [colour === "#000000" ? "#fff" : "#000", [3]]]) {
    stripe.fillStyle = style;
    for (let x = 0; x < 8; x++) for (const y of offsets) stripe.fillRect(x, (8 - x + y) % 8, 1, 1);
  }
  return pen.createPattern(stripe.canvas, "repeat");
}

export class Cells {
  constructor({ box, side, classes, legend, scale, labels, marks, probabilities }) {
    Object.assign(this, { box, side, classes, legend, scale });
    this.columns = box.width / side;
    this.rows = box.height / side;
    this.labels = unpacked(labels, Uint16Array);
    this.marks = unpacked(marks, Uint8Array);
    this.probabilities = unpacked(probabilities, Float32Array);
  }

  // The column and row that hold a place. They may lie outside the heatmap.
  locate([x, y]) {
    return [Math.floor((x - this.box.x) / this.side), Math.floor((y - this.box.y) / this.side)];
  }

  corner(column, row) {
    return [this.box.x + column * this.side, this.box.y + row * this.side];
  }

  at(place) {
    const [column, row] = this.locate(place);
    if (column < 0 || row < 0 || column >= this.columns || row >= this.rows) return {};
    const [index, count] = [row * this.columns + column, this.classes.length];
    return {
      name: this.classes[this.labels[index] - 1]?.name,
      mark: this.legend[this.marks[index] - 1]?.name,
      probabilities: this.labels[index] ? this.probabilities.subarray(index * count, (index + 1) * count) : null,
    };
  }

  drawClasses(pen, tile, layer) {
    this.draw(pen, tile, (index) => {
      if (!this.labels[index]) return null;
      if (layer === ALL_CLASSES) return this.classes[this.labels[index] - 1].colour;
      return this.scale[Math.round(255 * this.probabilities[index * this.classes.length + layer])];
    });
  }

  drawGrey(pen, tile) {
    this.draw(pen, tile, (index) => this.labels[index] && "#808080");
  }

  drawMarks(pen, tile) {
    const patterns = this.legend.map(({ colour }) => stripes(pen, colour));
    this.draw(pen, tile, (index) => patterns[this.marks[index] - 1]);
  }

  draw(pen, { x, y, z }, styleOf) {
    const [size, zoom] = [slide.tileSize, 2 ** (z - slide.fullZoom)];
    const [left, top, side] = [this.box.x * zoom - x * size, this.box.y * zoom - y * size, this.side * zoom];
    const visible = (start, count) => [Math.max(0, Math.floor(-start / side)), Math.min(count, (size - start) / side)];
    const [[firstColumn, endColumn], [firstRow, endRow]] = [visible(left, this.columns), visible(top, this.rows)];
    // Close up, colour only frames a cell, so that the tissue keeps its own.
    const isClose = micronsPerPixel(z) < CLOSE_MICRONS_PER_PIXEL || slide.extent * zoom > 100;
    const frame = Math.min(5, Math.ceil(side / 16));
    for (let row = firstRow; row < endRow; row++) {
      for (let column = firstColumn; column < endColumn; column++) {
        const style = styleOf(row * this.columns + column);
        if (!style) continue;
        const [x0, x1] = [column, column + 1].map((n) => Math.round(left + n * side));
        const [y0, y1] = [row, row + 1].map((n) => Math.round(top + n * side));
        pen.fillStyle = style;
        pen.fillRect(x0, y0, x1 - x0, y1 - y0);
        if (isClose && side > 6) pen.clearRect(x0 + frame, y0 + frame, x1 - x0 - 2 * frame, y1 - y0 - 2 * frame);
      }
    }
  }
}
