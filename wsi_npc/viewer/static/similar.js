// "More like this".

import { onKey } from "./keys.js";
import { goClose, pointedAt } from "./map.js";
import { byId, element, pause } from "./page.js";
import { link, post, slide } from "./server.js";

const SLIDES_AT_A_TIME = 20;

let query = null;

function picture({ slide_id: slideId, version, x, y, extent }) {
  const folder = `../${encodeURIComponent(slideId)}`;
  const middle = [x + extent / 2, y + extent / 2];
  const href = `${link(`${folder}/view`, null)}#${new URLSearchParams({ x: middle[0], y: middle[1], power: 20 })}`;
  const image = element("img", { alt: "", src: link(`${folder}/patch/${x}/${y}.jpg`, version) });
  const anchor = element("a", { href, title: slideId }, image, slideId);
  if (version === slide.version) {
    anchor.addEventListener("click", (event) => {
      event.preventDefault();
      goClose(middle);
    });
  }
  return anchor;
}

async function search(asked) {
  query = asked;
  const say = (text) => (byId("searched").textContent = text);
  byId("similar").hidden = false;
  let shown = 0;
  try {
    while (true) {
      const { matches, searched, reading, unreadable, unsearched } = await post("similar", asked, say);
      if (query !== asked) return;
      if (searched !== shown) byId("matches").replaceChildren(...matches.map(picture));
      shown = searched;
      const total = searched + reading + unreadable + unsearched;
      const [busy, lost] = [
        reading ? ` Reading ${reading} more…` : "",
        unreadable ? ` ${unreadable} cannot be read.` : "",
      ];
      say(`Most alike first, from ${searched} of ${total} slides.${busy}${lost}`);
      byId("search-more").hidden = reading > 0 || !unsearched;
      if (!reading) return;
      await pause(1000);
    }
  } catch (error) {
    byId("matches").replaceChildren();
    say(error.message);
  }
}

function close() {
  query = null;
  byId("similar").hidden = true;
}

const searchHere = () => search({ point: pointedAt(), reach: SLIDES_AT_A_TIME });
onKey("l", searchHere);
onKey("escape", close);
byId("like").addEventListener("click", searchHere);
byId("close-similar").addEventListener("click", close);
byId("search-more").addEventListener("click", () => search({ ...query, reach: query.reach + SLIDES_AT_A_TIME }));
