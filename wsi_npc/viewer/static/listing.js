// The worklist follows its filters as they are typed, and its folder as slides are classified.

import { byId } from "./page.js";
import { answerTo, keepAsking } from "./server.js";

let latestRequest = 0;

function complain(error) {
  byId("trouble").textContent = error ? `This list may be out of date. ${error.message}` : "";
  byId("trouble").hidden = !error;
}

async function refresh() {
  const request = ++latestRequest;
  const page = new DOMParser().parseFromString(await (await answerTo(location.href)).text(), "text/html");
  if (request === latestRequest) byId("listing").replaceWith(page.getElementById("listing"));
}

function filter(event) {
  event.preventDefault();
  const query = new URLSearchParams(location.search);
  query.delete("page");
  for (const [name, value] of new FormData(byId("filters"))) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(null, "", `?${query}`);
  refresh().catch(complain);
}

async function onState({ state }) {
  if (state !== byId("listing").dataset.state) await refresh();
  complain(null);
}

byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", filter);
keepAsking("/.changes", onState, complain);
