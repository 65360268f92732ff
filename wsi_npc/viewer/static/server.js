// Requests. Each carries the page's token and reader, and the version of the result that the page shows.

import { byId, pause } from "./page.js";

const STOPPED = "The viewer does not answer. Start `wsi-npc view` again, and open the address that it prints.";
const ACCEPTED = 202;

export const slide = byId("slide") && JSON.parse(byId("slide").textContent);

export function link(path, version = slide?.version) {
  const query = new URLSearchParams(location.search);
  if (version) query.set("version", version);
  return `${path}?${query}`;
}

// Throws an error that can be shown as it is.
export async function answerTo(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error(STOPPED);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function get(path) {
  return (await answerTo(link(path))).json();
}

// Asks again for as long as the server says that it is working on it.
export async function post(path, body = {}, onWait = () => {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  while (true) {
    const response = await answerTo(link(path), options);
    if (response.status !== ACCEPTED) return response.json();
    onWait(await response.text());
  }
}

export async function keepAsking(path, onAnswer, onError) {
  while (true) {
    await pause(1500);
    if (!document.hidden) await get(path).then(onAnswer).catch(onError);
  }
}
