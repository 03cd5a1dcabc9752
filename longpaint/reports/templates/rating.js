"use strict";
const byId = (id) => document.getElementById(id);
const { version, items } = JSON.parse(byId("data").textContent);

// Ratings persist across reloads, unless the browser denies localStorage to local files.
const storageKey = `longpaint ratings ${items[0].id}`;
let submission = { version, rater: Math.random().toString(36).slice(2, 12), ratings: {} };
try {
  submission = JSON.parse(localStorage[storageKey]);
} catch {}

const pendingItems = items
  .filter(({ id }) => !(id in submission.ratings))
  .map((item) => ({ ...item, order: Math.random() }))
  .sort((a, b) => a.order - b.order);

function showNextVideo() {
  byId("form").reset();
  byId("form").hidden = !pendingItems.length;
  byId("thanks").hidden = pendingItems.length > 0;
  byId("count").textContent = `Video ${items.length - pendingItems.length + 1} of ${items.length}`;
  if (pendingItems.length) byId("video").src = pendingItems[0].source;
  byId("save").download = `ratings-${submission.rater}.json`;
  byId("save").href = `data:application/json,${encodeURIComponent(JSON.stringify(submission))}`;
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  const scores = [...new FormData(event.target)].map(([question, score]) => [question, +score]);
  submission.ratings[pendingItems.shift().id] = Object.fromEntries(scores);
  try {
    localStorage[storageKey] = JSON.stringify(submission);
  } catch {}
  showNextVideo();
};
showNextVideo();
