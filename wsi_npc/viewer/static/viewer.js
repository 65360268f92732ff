// A slide's page. Each part is loaded only if the page has a place for it.

import "./keys.js";
import { byId, trouble } from "./page.js";
import { keepAsking, slide } from "./server.js";

const review = byId("calls") && await import("./review.js");
const map = byId("map") && await import("./map.js");

// Covers the map, which would otherwise show an old result or an old scan as if it still stood.
function veil(text) {
  byId("veil").hidden = !text;
  byId("veil").firstChild.textContent = text;
  byId("model-call").hidden = Boolean(text);
}

function whatChanged({ version, stamp, problem }) {
  if (version === null) return "This slide no longer has a result: a later run failed, or is replacing it.";
  if (version !== slide.version) return "This slide's result has changed since the page was opened.";
  return stamp === slide.stamp ? "" : problem ?? "The slide's file has been written since the page was opened.";
}

function onState(state) {
  const change = whatChanged(state);
  trouble("server");
  veil(change);
  if (change) return;
  map?.retryTiles();
  review?.retryReview();
}

byId("veil").lastChild.addEventListener("click", () => location.reload());
byId("name")?.addEventListener("submit", ({ target }) => (target.action = location.href));
keepAsking("state", onState, (error) => trouble("server", error.message));

try {
  if (byId("layers")) await import("./heatmap.js");
  if (map && slide.foci.length) await import("./foci.js");
  if (byId("brushes")) await Promise.all([import("./refitting.js"), import("./similar.js")]);
} catch (error) {
  trouble("heatmap", `There is no heatmap. ${error.message}`);
}
document.body.dataset.ready = "true";
