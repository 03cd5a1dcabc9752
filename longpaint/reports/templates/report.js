"use strict";
const byId = (id) => document.getElementById(id);

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const compareRows = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    const [hasA, hasB] = [a, b].map((cell) => "value" in cell.dataset);
    if (hasA && hasB) return sign * (a.dataset.value - b.dataset.value);
    return hasB - hasA || sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  };
  body.append(...[...body.rows].sort(compareRows));
}
for (const heading of document.querySelectorAll("thead th")) heading.onclick = () => sortBy(heading);

// Each video has three panels: input, result and ground truth. A view is one panel of one video.
const cases = JSON.parse(byId("data").textContent);
let videos = [], views = [], fps = 1, isPlaying = false;

function drawView(canvas, view, from = 0) {
  const width = view.video.videoWidth / 3, height = view.video.videoHeight, left = Math.round(from * width);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.drawImage(view.video, view.panelIndex * width + left, 0, width - left, height, left, 0, width - left, height);
  context.fillStyle = "white";
  if (left) context.fillRect(left, 0, 1, height);
}

function drawAllViews() {
  if (videos.some((video) => video.seeking || video.readyState < 2)) return;
  for (const view of views) drawView(view.canvas, view);
  drawView(byId("wipe"), views[byId("left").selectedIndex]);
  drawView(byId("wipe"), views[byId("right").selectedIndex], +byId("split").value);
  byId("frame").max = Math.round(videos[0].duration * fps) - 1;
  byId("frame").value = Math.floor(videos[0].currentTime * fps);
  byId("position").value = `frame ${byId("frame").value}`;
}

function synchronizeVideos() {
  if (!isPlaying) return;
  const time = videos[0].currentTime;
  for (const video of videos) {
    const lag = (time - video.currentTime) * fps;
    if (Math.abs(lag) > 6 && !video.seeking) video.currentTime = time;
    else video.playbackRate = 1 + Math.max(-0.5, Math.min(0.5, lag / 4));
  }
  drawAllViews();
  requestAnimationFrame(synchronizeVideos);
}

function startPlayback() {
  isPlaying = true;
  byId("play").textContent = "Pause";
  for (const video of videos) video.play().catch(() => {});
  synchronizeVideos();
}

function pauseAtFrame(frame) {
  isPlaying = false;
  byId("play").textContent = "Play";
  byId("frame").value = frame;
  for (const video of videos) {
    video.pause();
    video.currentTime = (+byId("frame").value + 0.5) / fps;
  }
}

function showCase(selectedCase) {
  pauseAtFrame(0);
  fps = selectedCase.fps;
  videos = selectedCase.videos.map(({ source }) =>
    Object.assign(document.createElement("video"), {
      src: source, muted: true, loop: true, playsInline: true, preload: "auto", oncanplay: drawAllViews, onseeked: drawAllViews,
    }));
  // The seeked event can fire before the frame is decoded.
  for (const video of videos) {
    const scheduleRedraw = () => video.requestVideoFrameCallback(() => {
      if (!isPlaying) drawAllViews();
      scheduleRedraw();
    });
    scheduleRedraw();
  }
  views = [
    { name: "input", video: videos[0], panelIndex: 0 },
    { name: "original", video: videos[0], panelIndex: 2 },
    ...selectedCase.videos.map(({ name }, index) => ({ name, video: videos[index], panelIndex: 1 })),
  ];
  byId("panels").replaceChildren(...views.map((view) => {
    const [figure, caption, canvas] = ["figure", "figcaption", "canvas"].map((tag) => document.createElement(tag));
    caption.textContent = view.name;
    figure.append(caption, (view.canvas = canvas));
    return figure;
  }));
  for (const side of ["left", "right"]) byId(side).replaceChildren(...views.map(({ name }) => new Option(name)));
  byId("left").selectedIndex = 1;
  byId("right").selectedIndex = 2 + Math.max(0, selectedCase.videos.findIndex(({ best }) => best));
}

if (cases.length) {
  byId("case").append(...cases.map(({ title }) => new Option(title)));
  byId("case").onchange = () => showCase(cases[byId("case").selectedIndex]);
  byId("play").onclick = () => (isPlaying ? pauseAtFrame(+byId("frame").value) : startPlayback());
  byId("back").onclick = () => pauseAtFrame(+byId("frame").value - 1);
  byId("forward").onclick = () => pauseAtFrame(+byId("frame").value + 1);
  byId("frame").oninput = () => pauseAtFrame(+byId("frame").value);
  for (const id of ["left", "right", "split"]) byId(id).oninput = drawAllViews;
  byId("wipe").onpointermove = (event) => {
    byId("split").value = event.offsetX / byId("wipe").clientWidth;
    drawAllViews();
  };
  showCase(cases[0]);
}
