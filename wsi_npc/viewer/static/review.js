// The reader's call, comment and verdicts. Every change is saved at once.

import { onKey } from "./keys.js";
import { byId, pause, press, trouble } from "./page.js";
import { allSaved, inTurn, markUnsaved } from "./saving.js";
import { post, slide } from "./server.js";

const TYPING_MILLISECONDS = 600; // one save for several letters

const review = slide.review;
const calls = [...byId("calls").children];
const foci = [...document.querySelectorAll("#foci li")].map((row) => [...row.querySelectorAll("[value]")]);
let isChanged = false;

function show() {
  for (const button of calls) press(button, button.value === review.call);
  foci.forEach((buttons, n) => buttons.forEach((button) => press(button, button.value === review.verdicts[n])));
}

function status(text, failure) {
  byId("saved").textContent = text;
  byId("saved").classList.toggle("failed", Boolean(failure));
  trouble("review", failure && `Your review is not saved. ${failure}`);
  markUnsaved("review", failure);
}

async function save(delay) {
  await pause(delay);
  isChanged = false;
  const { call } = review;
  byId("reading").inert = Boolean(slide.hidden && call); // the page is about to be loaded again, with the model
  try {
    review.after = (await post("review", review)).after;
    status(isChanged ? "Saving…" : "Saved");
    if (slide.hidden && call) allSaved().then(() => location.reload());
  } catch (error) {
    byId("reading").inert = false;
    status("Not saved", error.message);
  }
}

function change(values, delay = 0) {
  if (byId("reading").inert) return;
  Object.assign(review, values);
  show();
  byId("saved").textContent = "Saving…";
  if (!isChanged) inTurn(() => save(delay));
  isChanged = true;
}

export function retryReview() {
  if (byId("saved").classList.contains("failed")) change({});
}

for (const button of calls) button.addEventListener("click", () => change({ call: button.value }));
foci.forEach((buttons, n) => {
  const toggle = (value) => change({ verdicts: review.verdicts.with(n, review.verdicts[n] === value ? null : value) });
  for (const button of buttons) button.addEventListener("click", () => toggle(button.value));
});
byId("comment").value = review.comment;
byId("comment").addEventListener("input", ({ target }) => change({ comment: target.value }, TYPING_MILLISECONDS));
onKey("m", () => byId("comment").focus());
if (review.after) status("Saved");
show();
