// Cameras and events. Names reach the page only through textContent and properties, never as HTML.
import { openEditor } from "./editor.js";

const STATUS_INTERVAL_MS = 1000;
const IMAGE_INTERVAL_MS = 100;
const IDLE_IMAGE_INTERVAL_MS = 3000;
const REQUEST_TIMEOUT_MS = 10000;

const eventFilter = document.querySelector("#event-filter");
const player = document.querySelector("#player");
const video = player.querySelector("video");
const editor = document.querySelector("#editor");
const cameraCards = new Map();
let eventCards = new Map();
let pageIndex = 0;
let editedCamera = null;

const createUrl = (path, parameters) => `${path}?${new URLSearchParams(parameters)}`;
const fetchPath = (path, parameters) =>
  fetch(createUrl(path, parameters), { cache: "no-store", signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
const cloneTemplate = (id) => document.querySelector(id).content.firstElementChild.cloneNode(true);

// Calls never overlap, and a hidden tab makes none, so the server encodes nothing for it.
async function poll(update, intervalMs) {
  while (true) {
    const interval = new Promise((resolve) => setTimeout(resolve, intervalMs));
    if (!document.hidden) await update().catch((error) => console.warn(error));
    await interval;
  }
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text; // a selection survives
}

function setBadge(badge, state, text) {
  badge.className = `badge ${state}`;
  setText(badge, text);
}

async function updateStatus() {
  const summary = document.querySelector("#summary");
  let cameras;
  try {
    const response = await fetchPath("health");
    if (response.status === 401) location.reload();
    cameras = Object.entries((await response.json()).cameras);
  } catch {
    document.body.classList.add("disconnected");
    setBadge(summary, "offline", "No connection to bgmix");
    return;
  }
  document.body.classList.remove("disconnected");
  if (cameraCards.size && cameras.map(([name]) => name).join("\n") !== [...cameraCards.keys()].join("\n")) {
    location.reload(); // bgmix was restarted with other cameras
  }
  for (const [name, status] of cameras) showStatus(cameraCards.get(name) ?? addCamera(name), status);
  const onlineCount = cameras.filter(([, status]) => status.online).length;
  setBadge(summary, onlineCount === cameras.length ? "online" : "offline", `${onlineCount} of ${cameras.length} online`);
}

function addCamera(name) {
  const card = cloneTemplate("#camera-template");
  card.querySelector("h3").textContent = name;
  card.querySelector("button").onclick = async () => {
    const response = await fetchPath("shapes", { camera: name });
    editedCamera = name;
    await updateImage(editor.querySelector("img"), name, "large");
    openEditor(name, await response.json());
  };
  document.querySelector("#cameras").append(card);
  eventFilter.add(new Option(name, name));
  cameraCards.set(name, card);
  return card;
}

function showStatus(card, status) {
  card.classList.toggle("online", status.online);
  card.querySelector("button").disabled = !status.frames;
  setBadge(card.querySelector(".badge"), status.state, status.state);
  const details = [
    status.online && `${status.fps.toFixed(status.fps < 3 ? 1 : 0)} frames/s`,
    status.dropped && `${status.dropped.toLocaleString()} dropped`,
    ...Object.entries(status.lines).map(([name, line]) => `${name}: ${line.forward} forward, ${line.backward} backward`),
    ...Object.entries(status.zones).map(([name, zone]) => `${name}: ${zone.entries} entered`),
  ];
  const errors = [
    status.error,
    status.scene_changed && "The camera is covered, blinded or moved.",
    ...Object.values(status.output_errors),
  ];
  setText(card.querySelector(".muted"), details.filter(Boolean).join(" · "));
  setText(card.querySelector(".error"), errors.filter(Boolean).join("\n"));
}

async function updateImages() {
  if (editor.open) return updateImage(editor.querySelector("img"), editedCamera, "large");
  if (player.open) return;
  for (const [name, card] of cameraCards) {
    const image = card.querySelector("img");
    const { top, bottom } = card.getBoundingClientRect();
    const hasFrames = !card.querySelector("button").disabled;
    const isDue = card.matches(".online") || !(Date.now() - image.dataset.updateTime < IDLE_IMAGE_INTERVAL_MS);
    if (hasFrames && isDue && bottom > 0 && top < innerHeight) await updateImage(image, name, "small");
  }
}

async function updateImage(image, camera, size) {
  image.dataset.updateTime = Date.now();
  const response = await fetchPath("image", { camera, size });
  if (!response.ok) return;
  const url = URL.createObjectURL(await response.blob());
  const previousUrl = image.src;
  image.src = url;
  image.hidden = false;
  await image.decode().catch(() => {}); // rejected if a newer image has replaced this one
  URL.revokeObjectURL(previousUrl);
}

async function updateEvents() {
  const query = { camera: eventFilter.value, page: pageIndex };
  const { events, has_older: hasOlder } = await (await fetchPath("events", query)).json();
  if (query.camera !== eventFilter.value || query.page !== pageIndex) return;
  document.querySelector("#newer").disabled = pageIndex === 0;
  document.querySelector("#older").disabled = !hasOlder;
  document.querySelector("#no-events").hidden = events.length > 0;

  // Cards that have not changed stay in the document, and so keep their image and the focus.
  const previousCards = eventCards;
  eventCards = new Map();
  for (const event of events) {
    const key = JSON.stringify(event);
    eventCards.set(key, previousCards.get(key) ?? createEventCard(event));
  }
  for (const [key, card] of previousCards) if (!eventCards.has(key)) card.remove();
  const list = document.querySelector("#events");
  [...eventCards.values()].forEach((card, index) => {
    if (list.children[index] !== card) list.insertBefore(card, list.children[index] ?? null);
  });
}

function createEventCard(event) {
  const card = cloneTemplate("#event-template");
  const dateFormat = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" };
  const start = event.timestamp ? new Date(1000 * event.timestamp).toLocaleString([], dateFormat) : event.timecode;
  const duration = event.duration === null ? "ongoing" : `${event.duration.toFixed(1)} s`;
  const details = [event.camera, duration, event.kind === "scene_change" && "scene change"];
  card.querySelector("strong").textContent = start;
  card.querySelector(".muted").textContent = details.filter(Boolean).join(" · ");
  if (event.thumbnail) {
    const image = card.querySelector("img");
    // The thumbnail is replaced when the event ends, so the URL changes with it.
    image.src = createUrl("media", { camera: event.camera, file: event.thumbnail, version: duration });
    image.hidden = false;
  }
  if (event.thumbnail || event.clip) card.querySelector(".image span").textContent = event.thumbnail ? "" : "Play";
  card.disabled = !event.clip;
  card.onclick = () => {
    player.querySelector("h2").textContent = `${event.camera} · ${start}`;
    player.querySelector(".error").hidden = true;
    video.src = player.querySelector("a").href = createUrl("media", { camera: event.camera, file: event.clip });
    player.showModal();
  };
  return card;
}

function showEventPage(index) {
  pageIndex = Math.max(index, 0);
  updateEvents();
  eventFilter.scrollIntoView({ block: "nearest" });
}

eventFilter.onchange = () => showEventPage(0);
document.querySelector("#newer").onclick = () => showEventPage(pageIndex - 1);
document.querySelector("#older").onclick = () => showEventPage(pageIndex + 1);
video.onerror = () => (player.querySelector(".error").hidden = false);
// A browser that lacks the video codec may still play the audio, without an error.
video.onloadedmetadata = () => (player.querySelector(".error").hidden = video.videoWidth > 0);
player.onclose = () => {
  video.removeAttribute("src");
  video.load();
};

poll(updateStatus, STATUS_INTERVAL_MS);
poll(updateEvents, STATUS_INTERVAL_MS);
poll(updateImages, IMAGE_INTERVAL_MS);
