// Curves and maps on a canvas.

const MARGIN = { left: 64, right: 16, top: 26, bottom: 40, colourBar: 76 };
const INK = "#1c2127";

function format(value, digits = 4) {
  if (typeof value === "string") return value;
  if (!Number.isFinite(value)) return "no value";
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size !== 0 && (size < 1e-3 || size >= 1e7) ? rounded.toExponential() : String(rounded);
}

// Enough digits to tell values apart that span this range, however far it lies from zero.
function digitsFor([low, high]) {
  const offset = Math.max(Math.abs(low), Math.abs(high)) / (high - low);
  return Number.isFinite(offset) ? Math.min(12, 4 + Math.max(0, Math.floor(Math.log10(offset)))) : 6;
}

function extent(...lists) {
  let [low, high] = [Infinity, -Infinity];
  for (const list of lists) {
    for (const value of list ?? []) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  if (low > high) return [0, 1];
  const padding = low === high ? Math.abs(low) / 10 || 1 : 0;
  return [low - padding, high + padding];
}

// Maps a range of values to pixels, or to any other two ends.
function scale([low, high], from, to, wantsLog = false) {
  const isLog = wantsLog && low > 0 && high > 10 * low;
  const level = isLog ? Math.log10 : (value) => value;
  const [first, last] = [level(low), level(high)];
  const place = (value) => from + ((level(value) - first) / (last - first)) * (to - from);
  const rough = (last - first) / Math.max(3, Math.min(6, Math.abs(to - from) / 45));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = isLog ? Math.ceil(rough) : power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * rough);
  const start = Math.ceil(first / step - 1e-9);
  const count = Math.min(12, Math.floor(last / step + 1e-9) - start + 1);
  place.ticks = Array.from({ length: count }, (_, i) => (isLog ? 10 ** ((start + i) * step) : (start + i) * step));
  place.digits = digitsFor([low, high]);
  return place;
}

function cleared(canvas, title, hasColourBar) {
  const ratio = window.devicePixelRatio || 1;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = "12px system-ui, sans-serif";
  pen.fillStyle = INK;
  pen.fillText(title, MARGIN.left, 16);
  canvas.setAttribute("aria-label", title);
  const right = width - (hasColourBar ? MARGIN.colourBar : MARGIN.right);
  return [pen, { left: MARGIN.left, right, top: MARGIN.top, bottom: height - MARGIN.bottom }];
}

function drawAxes(pen, box, x, y, xName, yName) {
  Object.assign(pen, { fillStyle: INK, strokeStyle: "#8a97a5", lineWidth: 1, textAlign: "center" });
  pen.strokeRect(box.left, box.top, box.right - box.left, box.bottom - box.top);
  for (const tick of x.ticks) {
    pen.fillRect(x(tick) - 0.5, box.bottom, 1, 4);
    pen.fillText(format(tick, x.digits), x(tick), box.bottom + 17);
  }
  pen.fillText(xName, (box.left + box.right) / 2, box.bottom + 34);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(yName, -(box.top + box.bottom) / 2, box.left - 52);
  pen.restore();
  pen.textAlign = "right";
  for (const tick of y.ticks) {
    pen.fillRect(box.left - 4, y(tick) - 0.5, 4, 1);
    pen.fillText(format(tick, y.digits), box.left - 7, y(tick) + 4);
  }
}

function drawCurve(canvas, title, axis, { value, lower, upper }, range, isLog) {
  const [pen, box] = cleared(canvas, title, false);
  const x = scale(extent(axis.values), box.left, box.right, axis.log);
  const y = scale(extent(range, value, lower, upper), box.bottom - 6, box.top + 6, isLog);
  const stretches = [[]];
  for (const i of [...value.keys()].sort((a, b) => axis.values[a] - axis.values[b])) {
    if (Number.isFinite(value[i])) stretches.at(-1).push(i);
    else stretches.push([]);
  }
  const trace = (points, heights) => points.forEach((i) => pen.lineTo(x(axis.values[i]), y(heights[i])));
  Object.assign(pen, { fillStyle: "#c6dbef", strokeStyle: "#1f5fa8", lineWidth: 2, lineJoin: "round" });
  for (const points of stretches) {
    if (lower) {
      pen.beginPath();
      trace(points, upper);
      trace([...points].reverse(), lower);
      pen.fill();
    }
    pen.beginPath();
    trace(points, value);
    pen.stroke();
  }
  drawAxes(pen, box, x, y, axis.name, "");
}

function colourOf(palette, share) {
  const start = 3 * Math.round(Math.min(1, Math.max(0, share)) * (palette.length / 3 - 1));
  return palette.subarray(start, start + 3);
}

function drawColourBar(pen, box, palette, range, isLog) {
  for (let row = box.top; row < box.bottom; row++) {
    pen.fillStyle = `rgb(${colourOf(palette, (box.bottom - row) / (box.bottom - box.top)).join()})`;
    pen.fillRect(box.right + 8, row, 12, 1.5);
  }
  const y = scale(range, box.bottom, box.top, isLog);
  Object.assign(pen, { fillStyle: INK, textAlign: "left" });
  for (const tick of y.ticks) pen.fillText(format(tick, y.digits), box.right + 24, y(tick) + 4);
}

// `paint` is given a function that colours one pixel by a value. The pixels that it leaves stay grey.
function drawPixels(pen, box, palette, share, paint) {
  const [width, height] = [box.right - box.left, box.bottom - box.top].map((size) => Math.max(1, Math.round(size)));
  const image = new ImageData(width, height);
  paint(width, height, (column, row, value) => {
    if (!Number.isFinite(value) || column < 0 || column >= width || row < 0 || row >= height) return;
    const start = 4 * (row * width + column);
    image.data.set(colourOf(palette, share(value) || 0), start);
    image.data[start + 3] = 255;
  });
  const layer = Object.assign(document.createElement("canvas"), { width, height });
  layer.getContext("2d").putImageData(image, 0, 0);
  pen.fillStyle = "#eceff2";
  pen.fillRect(box.left, box.top, width, height);
  pen.drawImage(layer, box.left, box.top);
}

// For each of so many pixels, the number of the nearest point.
function nearestPoints(places, pixels) {
  const order = [...places.keys()].sort((a, b) => places[a] - places[b]);
  let at = 0;
  return Array.from({ length: pixels }, (_, pixel) => {
    while (at + 1 < order.length && (places[order[at]] + places[order[at + 1]]) / 2 < pixel + 0.5) at++;
    return order[at];
  });
}

// A grid's first and last cells reach half a step past their points.
function extentOfCells(values) {
  const [low, high] = extent(values);
  const half = (high - low) / Math.max(1, values.length - 1) / 2;
  return [low - half, high + half];
}

function drawGrid(canvas, title, [rows, columns], values, { palette, range, isLog }) {
  const [pen, box] = cleared(canvas, title, true);
  const x = scale((columns.log ? extent : extentOfCells)(columns.values), box.left, box.right, columns.log);
  const y = scale((rows.log ? extent : extentOfCells)(rows.values), box.bottom, box.top, rows.log);
  drawPixels(pen, box, palette, scale(range, 0, 1, isLog), (width, height, colour) => {
    const across = nearestPoints(columns.values.map((value) => x(value) - box.left), width);
    const down = nearestPoints(rows.values.map((value) => y(value) - box.top), height);
    down.forEach((i, row) => across.forEach((j, column) => colour(column, row, values[i * columns.values.length + j])));
  });
  drawAxes(pen, box, x, y, columns.name, rows.name);
  drawColourBar(pen, box, palette, range, isLog);
}

function fillTriangle(corners, xs, ys, values, colour) {
  const [[x0, x1, x2], [y0, y1, y2], [v0, v1, v2]] = [xs, ys, values].map((list) => corners.map((i) => list[i]));
  const area = (x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0);
  for (let row = Math.floor(Math.min(y0, y1, y2)); row < Math.max(y0, y1, y2); row++) {
    for (let column = Math.floor(Math.min(x0, x1, x2)); column < Math.max(x0, x1, x2); column++) {
      const [dx, dy] = [column + 0.5 - x0, row + 0.5 - y0];
      const w1 = (dx * (y2 - y0) - (x2 - x0) * dy) / area;
      const w2 = ((x1 - x0) * dy - dx * (y1 - y0)) / area;
      if (Math.min(w1, w2, 1 - w1 - w2) >= -1e-9) colour(column, row, v0 + w1 * (v1 - v0) + w2 * (v2 - v0));
    }
  }
}

// Turns points in space about the vertical and then tilts them, and returns their columns: across, up and nearness.
function turned([xs, ys, zs], { turn, tilt }) {
  const across = xs.map((x, i) => x * Math.cos(turn) - ys[i] * Math.sin(turn));
  const away = xs.map((x, i) => x * Math.sin(turn) + ys[i] * Math.cos(turn));
  const up = zs.map((z, i) => z * Math.cos(tilt) + away[i] * Math.sin(tilt));
  return [across, up, zs.map((z, i) => z * Math.sin(tilt) - away[i] * Math.cos(tilt))];
}

function drawMesh(canvas, title, { columns, names, triangles, view }, values, { palette, range, isLog }) {
  const [pen, box] = cleared(canvas, title, true);
  const isSolid = columns.length > 2;
  const [across, up, nearness] = isSolid ? turned(columns, view) : columns;
  let ranges = [extent(across), extent(up)];
  const sizes = [box.right - box.left, box.bottom - box.top];
  const perPixel = ranges.map(([low, high], i) => (1.04 * (high - low)) / sizes[i]);
  // Shapes keep their proportions, unless the two coordinates are too unlike to be lengths of one body.
  if (isSolid || Math.max(...perPixel) < 12 * Math.min(...perPixel)) perPixel.fill(Math.max(...perPixel));
  ranges = ranges.map(([low, high], i) => [-1, 1].map((side) => (low + high + side * perPixel[i] * sizes[i]) / 2));
  const [x, y] = [scale(ranges[0], box.left, box.right), scale(ranges[1], box.bottom, box.top)];
  const [xs, ys] = [across.map((value) => x(value) - box.left), up.map((value) => y(value) - box.top)];
  drawPixels(pen, box, palette, scale(range, 0, 1, isLog), (width, height, colour) => {
    if (triangles) {
      for (let i = 0; i < triangles.length; i += 3) fillTriangle([...triangles.subarray(i, i + 3)], xs, ys, values, colour);
      return;
    }
    const radius = Math.max(1, Math.min(4, Math.round(Math.sqrt((width * height) / values.length) / 3)));
    const order = [...values.keys()];
    if (isSolid) order.sort((a, b) => nearness[a] - nearness[b]);
    for (const i of order) {
      for (let dy = -radius; dy <= radius; dy++) {
        const reach = Math.round(Math.sqrt(radius * radius - dy * dy + 0.5));
        for (let dx = -reach; dx <= reach; dx++) colour(Math.round(xs[i]) + dx, Math.round(ys[i]) + dy, values[i]);
      }
    }
  });
  if (isSolid) Object.assign(pen, { fillStyle: "#56606b" }).fillText("Drag to turn it.", box.left, box.bottom + 17);
  else drawAxes(pen, box, x, y, ...names);
  drawColourBar(pen, box, palette, range, isLog);
}
