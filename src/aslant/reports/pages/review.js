// An object is eight floats: cx, cy, w, h, angle, score, class, length in metres.
const STRIDE = 8;
const MOST_OUTLINES = 20000; // beyond this many in view, dots are all that can be told apart
const MOST_PICTURES = 400;

const $ = (id) => document.getElementById(id);
const canvas = $("map");
const pen = canvas.getContext("2d");
const pictures = new Map();
const view = { x: 0, y: 0, zoom: 1 }; // the image pixel at the top left, and its size on screen
let scene, objects, shown, pending = false;

const rows = data.classes.map(({ name, colour }) => {
  const [label, box, swatch, count] = ["label", "input", "i", "output"].map((tag) => document.createElement(tag));
  Object.assign(box, { type: "checkbox", checked: true, onchange: filter });
  swatch.style.background = colour;
  label.append(box, swatch, name, count);
  $("classes").append(label);
  return { box, count };
});

function openScene() {
  scene = data.scenes[$("scene").selectedIndex];
  const text = atob(scene.objects);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  objects = new Float32Array(bytes.buffer);
  fit();
}

function filter() {
  const least = Math.fround($("score").value);
  const passing = rows.map(() => []);
  for (let i = 0; i < objects.length; i += STRIDE) {
    if (objects[i + 5] >= least) passing[objects[i + 6]].push(i);
  }
  rows.forEach(({ count }, label) => (count.value = passing[label].length.toLocaleString("en")));
  shown = passing.map((list, label) => (rows[label].box.checked ? list : []));
  $("threshold").value = least.toFixed(2);
  $("total").value = shown.reduce((sum, list) => sum + list.length, 0).toLocaleString("en");
  redraw();
}

function fit() {
  view.zoom = Math.min(canvas.clientWidth / scene.width, canvas.clientHeight / scene.height);
  view.x = (scene.width - canvas.clientWidth / view.zoom) / 2;
  view.y = (scene.height - canvas.clientHeight / view.zoom) / 2;
  redraw();
}

function zoomAt(x, y, factor) {
  const least = Math.min(1, 200 / Math.max(scene.width, scene.height));
  const zoom = Math.min(32, Math.max(least, view.zoom * factor));
  view.x += x / view.zoom - x / zoom;
  view.y += y / view.zoom - y / zoom;
  view.zoom = zoom;
  redraw();
}

function picture(key) {
  if (!pictures.has(key) && $(key)) {
    if (pictures.size >= MOST_PICTURES) pictures.delete(pictures.keys().next().value);
    pictures.set(key, Object.assign(new Image(), { onload: redraw, src: $(key).textContent }));
  }
  const image = pictures.get(key);
  return image?.complete ? image : null;
}

function drawTiles(right, bottom) {
  // Coarse to fine, so that a level that lacks a tile shows the one above it.
  const finest = Math.max(0, Math.floor(Math.log2(1 / (view.zoom * devicePixelRatio))));
  for (let level = scene.top; level >= Math.min(finest, scene.top); level--) {
    const grow = 2 ** level, side = data.tile * grow;
    for (let row = Math.max(0, Math.floor(view.y / side)); row * side < Math.min(bottom, scene.height); row++) {
      for (let column = Math.max(0, Math.floor(view.x / side)); column * side < Math.min(right, scene.width); column++) {
        const image = picture(`${$("scene").selectedIndex}-${level}-${column}-${row}`);
        if (image) pen.drawImage(image, column * side, row * side, image.width * grow, image.height * grow);
      }
    }
  }
}

function drawObjects(right, bottom) {
  const inView = shown.map((list) => list.filter((i) => {
    const x = objects[i], y = objects[i + 1], reach = objects[i + 2];
    return x + reach > view.x && x - reach < right && y + reach > view.y && y - reach < bottom;
  }));
  const crowded = inView.reduce((sum, list) => sum + list.length, 0) > MOST_OUTLINES;
  const dot = (crowded ? 1.5 : 3) / view.zoom;
  pen.lineWidth = 1.5 / view.zoom;
  inView.forEach((list, label) => {
    pen.strokeStyle = pen.fillStyle = data.classes[label].colour;
    for (const i of list) {
      const [x, y, w, h, angle] = objects.subarray(i, i + 5);
      if (w * view.zoom < (crowded ? 12 : 3)) {
        pen.fillRect(x - dot / 2, y - dot / 2, dot, dot);
        continue;
      }
      pen.save();
      pen.translate(x, y);
      pen.rotate(angle);
      pen.strokeRect(-w / 2, -h / 2, w, h);
      pen.restore();
    }
  });
}

function redraw() {
  if (pending) return;
  pending = true;
  requestAnimationFrame(() => {
    pending = false;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(view.zoom * devicePixelRatio, view.zoom * devicePixelRatio);
    pen.translate(-view.x, -view.y);
    const right = view.x + canvas.clientWidth / view.zoom;
    const bottom = view.y + canvas.clientHeight / view.zoom;
    drawTiles(right, bottom);
    drawObjects(right, bottom);
  });
}

function describe(x, y) {
  for (const i of shown.flat()) {
    const dx = x - objects[i], dy = y - objects[i + 1];
    if (Math.abs(dx) > objects[i + 2] || Math.abs(dy) > objects[i + 2]) continue;
    const [, , w, h, angle, score, label, metres] = objects.subarray(i, i + STRIDE);
    const cos = Math.cos(angle), sin = Math.sin(angle);
    if (Math.abs(dx * cos + dy * sin) < w / 2 && Math.abs(dy * cos - dx * sin) < h / 2) {
      const length = isNaN(metres) ? `${w.toFixed(0)} pixels` : `${metres.toFixed(1)} m`;
      return `${data.classes[label].name}, score ${score.toFixed(2)}, ${length} long`;
    }
  }
  return "";
}

canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = (event) => {
  if (event.buttons) {
    view.x -= event.movementX / view.zoom;
    view.y -= event.movementY / view.zoom;
    redraw();
  } else {
    $("picked").textContent = describe(view.x + event.offsetX / view.zoom, view.y + event.offsetY / view.zoom);
  }
};
canvas.onwheel = (event) => {
  event.preventDefault();
  zoomAt(event.offsetX, event.offsetY, 2 ** (-event.deltaY / (event.deltaMode ? 8 : 300)));
};
canvas.ondblclick = (event) => zoomAt(event.offsetX, event.offsetY, 2);
onkeydown = ({ key }) => {
  const factor = { "+": 2, "=": 2, "-": 0.5 }[key];
  if (factor) zoomAt(canvas.clientWidth / 2, canvas.clientHeight / 2, factor);
};
onresize = redraw;
$("fit").onclick = fit;
$("score").oninput = filter;
$("scene").onchange = () => { openScene(); filter(); };

for (const { name } of data.scenes) $("scene").add(new Option(name));
$("score").value = data.least;
openScene();
filter();
