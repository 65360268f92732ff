// The preview of a refitted head, the patches that it offers for labelling, and saving it.

import { openedWith, remember } from "./address.js";
import { Cells } from "./cells.js";
import { recorded, showCells } from "./heatmap.js";
import { onKey } from "./keys.js";
import { goClose, map, outline, square } from "./map.js";
import { byId } from "./page.js";
import { choices, paint, setPainting } from "./painting.js";
import { allSaved } from "./saving.js";
import { post, slide } from "./server.js";

const frame = L.layerGroup().addTo(map);
const passedOver = new Set();
let offered = null;
let latestRequest = 0;

function say(text) {
  byId("progress").textContent = text;
  byId("progress").scrollIntoView({ block: "nearest" });
}

const counted = (count, one, many) => `${count} ${count === 1 ? one : many}`;

function show(cells) {
  const isPreview = cells !== recorded;
  showCells(cells);
  byId("preview-flag").hidden = byId("recorded").disabled = !isPreview;
  remember({ preview: isPreview });
}

// Gives the preview, or nothing if it failed or a later request has overtaken it.
async function refit() {
  const request = ++latestRequest;
  say("Refitting…");
  try {
    await allSaved();
    const preview = await post("preview", { passed: [...passedOver] }, say);
    const { cells, patches, slides, warnings } = preview;
    if (request !== latestRequest) return null;
    show(patches ? new Cells(cells) : recorded);
    const source = `${counted(patches, "patch", "patches")} on ${counted(slides, "slide", "slides")}`;
    say([patches ? `Refitted with ${source}.` : "No patch is labelled yet.", ...warnings].join(" "));
    return preview;
  } catch (error) {
    say(error.message);
    return null;
  }
}

function withdrawOffer() {
  offered = null;
  frame.clearLayers();
}

async function offer() {
  if (offered) passedOver.add(offered);
  withdrawOffer();
  const preview = await refit();
  if (!preview) return;
  offered = preview.offer;
  if (!offered) return say("No patch is left to offer.");
  setPainting(false);
  outline([square(offered, slide.extent)], { color: "#f0e442", weight: 4, className: "offer" }, "#1c2530").addTo(frame);
  goClose(offered.map((start) => start + slide.extent / 2));
  say(`${byId("progress").textContent} Choose the framed patch's class. O passes it over; Esc stops.`);
}

choices.addEventListener("class", async ({ detail: name }) => {
  if (!offered || !name) return;
  const corner = offered;
  withdrawOffer();
  if (await paint(name, [corner], slide.extent)) await offer();
});

byId("refit").addEventListener("click", refit);
byId("offer").addEventListener("click", offer);
byId("paint").addEventListener("click", withdrawOffer);
byId("recorded").addEventListener("click", () => {
  latestRequest++;
  show(recorded);
  say("");
});
byId("save-model").addEventListener("click", async ({ currentTarget: button }) => {
  button.disabled = true;
  await allSaved();
  await post("model", {}, say).then(({ message }) => say(message), (error) => say(`Not saved. ${error.message}`));
  button.disabled = false;
});
onKey("escape", withdrawOffer);
if (openedWith.preview) refit();
