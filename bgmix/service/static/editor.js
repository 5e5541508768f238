// Drawing on a camera's image. Coordinates are percentages, so they remain valid at any resolution.

const AREA_HINT = "Drag a rectangle, or click each corner and then the first one again.";
const HINTS = {
  ignore: `Motion in this area is ignored. ${AREA_HINT}`,
  region: `Only motion inside regions counts. ${AREA_HINT}`,
  zone: `Entries and dwell time are counted. ${AREA_HINT}`,
  line: "Crossings are counted; the arrow points forward. Drag from one end to the other.",
};
const SNAP_PIXELS = 10;

const dialog = document.querySelector("#editor");
const image = dialog.querySelector("img");
const svg = dialog.querySelector("svg");
const drafts = new Map(); // by camera, so that closing the dialog loses nothing
let shapes = []; // each has kind, name (null for a region or an ignored area), text and points
let configuredKinds = [];
let corners = []; // of the polygon or line that is being clicked
let dragStart = null;
let cursor = null;

const getKind = () => dialog.querySelector("[name=kind]:checked").value;
const toPixels = ([x, y]) => [(x * svg.clientWidth) / 100, (y * svg.clientHeight) / 100];
const roundPercent = (value) => Math.round(10 * value) / 10;
const formatPoints = (points, separator) => points.map(([x, y]) => `${x}%,${y}%`).join(separator);
const listCorners = ([x1, y1], [x2, y2]) => [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];

export function openEditor(camera, { shapes: configured, size }) {
  configuredKinds = Object.keys(configured).filter((kind) => configured[kind].length);
  const key = JSON.stringify([camera, configured]);
  if (!drafts.has(key)) {
    drafts.set(key, configuredKinds.flatMap((kind) => configured[kind].map((text) => parseShape(kind, text, size))));
  }
  shapes = drafts.get(key);
  corners = [];
  dialog.querySelector("h2").textContent = camera;
  svg.parentElement.style.setProperty("--aspect-ratio", image.naturalWidth / image.naturalHeight || "");
  dialog.showModal();
  showShapes();
}

function parseShape(kind, setting, size) {
  const separatorIndex = kind === "zone" || kind === "line" ? setting.indexOf("=") : -1;
  const name = separatorIndex < 0 ? null : setting.slice(0, separatorIndex);
  const text = setting.slice(separatorIndex + 1);
  const tokens = text.split(/[ ,]/);
  if (tokens.some((token) => Number.isNaN(Number(token.replace("%", ""))))) return { kind, name, text, points: [] };
  const values = tokens.map((token, index) => parseFloat(token) * (token.endsWith("%") ? 1 : 100 / size[index % 2]));
  const [x, y, width, height] = values;
  const isRectangle = values.length === 4 && kind !== "line";
  const points = values.flatMap((value, index) => (index % 2 ? [] : [[value, values[index + 1]]]));
  return { kind, name, text, points: isRectangle ? listCorners([x, y], [x + width, y + height]) : points };
}

function addShape(points, text) {
  const kind = getKind();
  let number = 1;
  while (shapes.some((shape) => shape.name === `${kind}${number}`)) number++;
  shapes.push({ kind, name: kind === "zone" || kind === "line" ? `${kind}${number}` : null, text, points });
  corners = [];
  showShapes();
}

function addRectangle([x1, y1], [x2, y2]) {
  const size = [Math.abs(x2 - x1), Math.abs(y2 - y1)].map(roundPercent);
  const topLeft = [Math.min(x1, x2), Math.min(y1, y2)];
  if (size[0] && size[1]) addShape(listCorners([x1, y1], [x2, y2]), formatPoints([topLeft, size], ","));
}

// A click on the first corner, or a second one on the last, closes the polygon.
function addCorner(point) {
  if (!corners.length || !(isNear(point, corners[0]) || isNear(point, corners.at(-1)))) corners.push(point);
  else if (corners.length >= 3) return addShape(corners, formatPoints(corners, " "));
  if (getKind() === "line" && corners.length === 2) addShape(corners, formatPoints(corners, " "));
}

function isNear(first, second) {
  return Math.hypot(...toPixels([first[0] - second[0], first[1] - second[1]])) < SNAP_PIXELS;
}

// Points snap to the border, so that an area can reach it exactly.
function getPoint(event) {
  const { left, top, width, height } = svg.getBoundingClientRect();
  const toPercent = (offset, length) =>
    offset < SNAP_PIXELS / 2 ? 0 : offset > length - SNAP_PIXELS / 2 ? 100 : roundPercent((100 * offset) / length);
  return [toPercent(event.clientX - left, width), toPercent(event.clientY - top, height)];
}

function showShapes() {
  dialog.querySelector("#shapes").replaceChildren(...shapes.map(createShapeRow));
  showSettings();
  drawShapes();
}

function createShapeRow(shape) {
  const row = document.querySelector("#shape-template").content.firstElementChild.cloneNode(true);
  row.classList.add(shape.kind);
  row.querySelector("span").textContent = shape.name === null ? `${shape.kind} ${shape.text}` : shape.kind;
  const input = row.querySelector("input");
  input.hidden = shape.name === null;
  input.value = shape.name;
  input.oninput = () => {
    const name = input.value.replaceAll("=", "").trim(); // = ends the name in NAME=AREA
    if (name && !shapes.some((other) => other.kind === shape.kind && other.name === name)) shape.name = name;
    showSettings();
    drawShapes();
  };
  input.onblur = () => (input.value = shape.name);
  row.querySelector("button").onclick = () => {
    shapes.splice(shapes.indexOf(shape), 1);
    showShapes();
  };
  return row;
}

function showSettings() {
  const lines = [];
  const options = [];
  for (const kind of Object.keys(HINTS)) {
    const values = shapes
      .filter((shape) => shape.kind === kind)
      .map((shape) => (shape.name === null ? shape.text : `${shape.name}=${shape.text}`));
    // An empty list overrides the value that the camera would inherit from the top level.
    if (values.length || configuredKinds.includes(kind)) {
      lines.push(`${kind} = [${values.map((value) => JSON.stringify(value)).join(", ")}]`);
    }
    options.push(...values.map((value) => `--${kind} '${value.replaceAll("'", "'\\''")}'`));
  }
  dialog.querySelector("#toml").textContent = lines.join("\n");
  dialog.querySelector("#options").textContent = options.join(" ");
  for (const button of dialog.querySelectorAll("[data-copy]")) button.textContent = "Copy";
}

function drawShapes() {
  const kind = getKind();
  svg.replaceChildren();
  for (const shape of shapes) if (shape.points.length) drawShape(shape, "Z");
  if (dragStart && !corners.length) {
    drawShape({ kind, points: kind === "line" ? [dragStart, cursor] : listCorners(dragStart, cursor) }, "Z");
  } else if (corners.length) {
    drawShape({ kind, points: [...corners, cursor] }, "");
    const [cx, cy] = toPixels(corners[0]);
    addSvgElement("circle", { class: kind, cx, cy, r: SNAP_PIXELS });
  }
  dialog.querySelector("#hint").textContent = HINTS[kind];
}

function drawShape({ kind, name, points }, pathEnd) {
  const pixels = points.map(toPixels);
  addSvgElement("path", { class: kind, d: `M${pixels.join("L")}${pathEnd}` });
  const [x, y] = [0, 1].map((axis) => pixels.reduce((sum, point) => sum + point[axis], 0) / pixels.length);
  if (kind === "line") {
    // Forward is to the right of someone who walks from the first point to the second.
    const angle = (Math.atan2(pixels[1][1] - pixels[0][1], pixels[1][0] - pixels[0][0]) * 180) / Math.PI;
    addSvgElement("path", { class: kind, d: "M-7,0L0,16L7,0Z", transform: `translate(${x} ${y}) rotate(${angle})` });
  }
  if (name) addSvgElement("text", { x, y: Math.max(y - 12, 14), "text-anchor": "middle" }).textContent = name;
}

function addSvgElement(tag, attributes) {
  const element = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return svg.appendChild(element);
}

function cancelShape() {
  corners = [];
  dragStart = null;
  drawShapes();
}

svg.onpointerdown = (event) => {
  if (event.button !== 0) return;
  svg.setPointerCapture(event.pointerId);
  dragStart = cursor = getPoint(event);
};
svg.onpointermove = (event) => {
  cursor = getPoint(event);
  if (dragStart || corners.length) drawShapes();
};
svg.onpointerup = (event) => {
  if (!dragStart) return;
  const [start, end] = [dragStart, getPoint(event)];
  dragStart = null;
  if (corners.length || isNear(start, end)) addCorner(end);
  else if (getKind() === "line") addShape([start, end], formatPoints([start, end], " "));
  else addRectangle(start, end);
  drawShapes();
};
svg.onpointercancel = dialog.querySelector("#tools").onchange = cancelShape;
dialog.oncancel = (event) => {
  if (corners.length) event.preventDefault(); // Esc first discards the unfinished shape
  cancelShape();
};
new ResizeObserver(drawShapes).observe(svg.parentElement);

for (const button of dialog.querySelectorAll("[data-copy]")) {
  button.onclick = () => {
    // navigator.clipboard does not exist on plain HTTP, other than on localhost.
    getSelection().selectAllChildren(document.getElementById(button.dataset.copy));
    if (document.execCommand("copy")) button.textContent = "Copied";
  };
}
