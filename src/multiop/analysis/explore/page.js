// The controls, and what they redraw. Names reach the page only as text nodes or on a canvas, and never as markup.

const content = JSON.parse(document.getElementById("content").textContent);
const centres = unpack(content.centres, Float64Array);
const [valuePalette, widthPalette] = content.palettes.map((palette) => unpack(palette, Uint8Array));
const intervalName = content.interval === null ? "" : `${format(100 * content.interval)}% interval`;
const design = { values: content.sliders.map((slider) => slider.value), choices: content.pickers.map(() => 0) };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const withUnits = ({ name, units }) => (units ? `${name} [${units}]` : name);

// A position is 0 at a slider's left end, and 1 at its right end.
function positionOf({ start, end, log }, value) {
  return log ? Math.log(value / start) / Math.log(end / start) : (value - start) / (end - start);
}

function valueAt({ start, end, log }, position) {
  return log ? start * (end / start) ** position : start + position * (end - start);
}

function addSlider(slider, number) {
  const digits = digitsFor([slider.low, slider.high]);
  const box = element("input", { type: "number", step: "any", id: `value-${number}`, value: slider.value });
  // A linear slider holds the value itself, so that a screen reader says it.
  const [min, max] = slider.log ? [0, 1] : [slider.start, slider.end];
  const handle = element("input", { type: "range", min, max, step: "any", ariaLabel: slider.name });
  const take = (value) => {
    design.values[number] = Math.min(slider.end, Math.max(slider.start, value));
    redrawSoon();
  };
  const moveHandle = () => (handle.value = slider.log ? positionOf(slider, design.values[number]) : design.values[number]);
  handle.oninput = () => {
    const value = slider.log ? valueAt(slider, handle.valueAsNumber) : handle.valueAsNumber;
    take(Number(value.toPrecision(digits)));
    box.value = design.values[number];
  };
  box.oninput = () => {
    if (!Number.isFinite(box.valueAsNumber)) return;
    take(box.valueAsNumber);
    moveHandle();
  };
  box.onchange = () => (box.value = design.values[number]);
  moveHandle();
  const [from, to] = [slider.low, slider.high].map((value) => 100 * positionOf(slider, value));
  const trained = element("div");
  Object.assign(trained.style, { marginLeft: `${from}%`, width: `${to - from}%` });
  const note = `trained from ${format(slider.low, digits)} to ${format(slider.high, digits)}`;
  return element(
    "div",
    { className: "control" },
    element("label", { htmlFor: box.id }, withUnits(slider)),
    box,
    handle,
    element("div", { className: "trained" }, trained),
    element("span", { className: "note" }, note),
  );
}

function menu(options, onChoice, properties = {}) {
  const made = element("select", properties, ...options.map((option) => element("option", {}, format(option))));
  made.onchange = () => {
    onChoice(made.selectedIndex);
    redrawSoon();
  };
  return made;
}

function addPicker(picker, number) {
  const choice = menu(picker.options, (index) => (design.choices[number] = index), { id: `choice-${number}` });
  return element("div", { className: "control" }, element("label", { htmlFor: choice.id }, picker.name), choice);
}

// Counts combinations in the order in which the last choice varies fastest.
const flatIndex = (indices, sizes) => indices.reduce((total, index, i) => total * sizes[i] + index, 0);

function indicesOf(flat, sizes) {
  return sizes.map((size, i) => Math.floor(flat / sizes.slice(i + 1).reduce((a, b) => a * b, 1)) % size);
}

// The section of one output on a grid or a mesh. Its axes are in the order channels, grid axes, nodes.
class FieldView {
  constructor(output) {
    this.output = output;
    const grids = output.axes.filter((axis) => !axis.channel).length;
    this.isMap = output.mesh ? output.mesh.names.length > 1 : grids > 1;
    // On a grid, the last of these picks the row of the map that is also drawn as a curve.
    this.picked = output.mesh ? output.axes : output.axes.slice(0, -1);
    this.indices = this.picked.map((axis) => (axis.channel ? 0 : axis.values.length - 1));
    this.view = { turn: -0.6, tilt: 0.5 };
    this.triangles = output.mesh?.triangles && unpack(output.mesh.triangles, Uint32Array);
    this.rescales = element("input", { type: "checkbox", onchange: redrawSoon });
    const canvas = (className = "") => element("canvas", { className, role: "img" });
    const mapCount = this.isMap ? (intervalName ? 2 : 1) : 0;
    this.maps = Array.from({ length: mapCount }, () => canvas());
    this.curve = this.isMap && output.mesh ? null : canvas("wide");
    if (output.mesh?.names.length > 2) this.maps.forEach((map) => this.turnByDragging(map));
    this.summary = element("p", { className: "note" });
    this.section = element(
      "section",
      {},
      element("h2", {}, withUnits(output)),
      element(
        "div",
        { className: "options" },
        ...this.picked.flatMap((axis, i) => (axis.values.length > 1 ? [this.axisControl(axis, i)] : [])),
        element("label", {}, this.rescales, "Fit the scale to this design"),
        element("button", { onclick: () => this.download() }, "Save as CSV"),
      ),
      element("div", { className: "panels" }, ...this.maps, ...(this.curve ? [this.curve] : [])),
      this.summary,
    );
  }

  axisControl(axis, i) {
    if (axis.channel) return element("label", {}, axis.name, menu(axis.values, (index) => (this.indices[i] = index)));
    const handle = element("input", { type: "range", min: 0, max: axis.values.length - 1, value: this.indices[i] });
    handle.oninput = () => {
      this.indices[i] = handle.valueAsNumber;
      redrawSoon();
    };
    return element("label", {}, axis.name, handle);
  }

  turnByDragging(canvas) {
    canvas.classList.add("rotates");
    canvas.onpointermove = ({ buttons, movementX, movementY }) => {
      if (!buttons) return;
      this.view = { turn: this.view.turn + movementX / 100, tilt: this.view.tilt + movementY / 100 };
      redrawSoon();
    };
  }

  // The values at the chosen indices of the first `count` axes, and a title that names those.
  cut(count) {
    const axes = this.picked.slice(0, count);
    const sizes = axes.map((axis) => axis.values.length);
    const length = this.prediction.value.length / sizes.reduce((a, b) => a * b, 1);
    const start = length * flatIndex(this.indices.slice(0, count), sizes);
    const [value, lower, upper] = ["value", "lower", "upper"].map((key) => this.prediction[key]?.subarray(start, start + length));
    const places = axes.flatMap((axis, i) => (sizes[i] > 1 ? [`${axis.name} = ${format(axis.values[this.indices[i]])}`] : []));
    return { value, lower, upper, title: [this.output.name, ...places].join(", ") };
  }

  // `moved` holds the coordinates of nodes that follow the sliders, one axis after another.
  draw(prediction, example, moved) {
    const { output } = this;
    this.prediction = prediction;
    if (moved) {
      const count = moved.length / output.mesh.axes;
      this.columns = output.mesh.kept.map((axis) => moved.subarray(axis * count, (axis + 1) * count));
    } else if (output.mesh) {
      const nodes = output.mesh.nodes[output.mesh.nodes.length > 1 ? example : 0];
      this.columns = nodes.map((column) => unpack(column, Float64Array));
    }
    const channels = output.axes.filter((axis) => axis.channel).map((axis) => axis.values.length);
    const trained = this.rescales.checked ? [] : output.ranges[flatIndex(this.indices.slice(0, channels.length), channels)];
    const shown = this.cut(this.picked.length - (this.isMap && !output.mesh ? 1 : 0));
    if (this.isMap) {
      this.drawMap(this.maps[0], shown.title, shown.value, valuePalette, extent(trained, shown.value), output.log);
      if (shown.lower) {
        const widths = shown.upper.map((upper, i) => upper - shown.lower[i]);
        this.drawMap(this.maps[1], `width of the ${intervalName}`, widths, widthPalette, extent([0], widths), false);
      }
    }
    if (this.curve) {
      const line = this.cut(this.picked.length);
      const axis = output.mesh ? { name: output.mesh.names[0], values: this.columns[0], log: output.mesh.log } : output.axes.at(-1);
      drawCurve(this.curve, line.title + (line.lower ? `, with its ${intervalName}` : ""), axis, line, trained, output.log);
    }
    const known = shown.value.filter(Number.isFinite);
    const [least, most] = [Math.min, Math.max].map((pick) => known.reduce((a, b) => pick(a, b), known[0]));
    const digits = digitsFor([least, most]);
    this.summary.textContent = `${shown.title} lies between ${format(least, digits)} and ${format(most, digits)}.`;
  }

  drawMap(canvas, title, values, palette, range, isLog) {
    const { mesh, axes } = this.output;
    const colours = { palette, range, isLog };
    if (!mesh) return drawGrid(canvas, title, axes.slice(-2), values, colours);
    const geometry = { columns: this.columns, names: mesh.names, triangles: this.triangles, view: this.view };
    drawMesh(canvas, title, geometry, values, colours);
  }

  download() {
    const { name, axes, mesh } = this.output;
    const { value, lower, upper } = this.prediction;
    // The apostrophe keeps a spreadsheet from running a name as a formula.
    const cell = (item) => (typeof item === "string" ? `"${item.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"` : item);
    const sizes = [...axes.map((axis) => axis.values.length), ...(mesh ? [this.columns[0].length] : [])];
    const rows = [[...axes.map((axis) => axis.name), ...(mesh?.names ?? []), name, ...(lower ? [`${name}_lower`, `${name}_upper`] : [])]];
    value.forEach((_, entry) => {
      const indices = indicesOf(entry, sizes);
      const place = [...axes.map((axis, i) => axis.values[indices[i]]), ...(mesh ? this.columns.map((c) => c[indices.at(-1)]) : [])];
      rows.push([...place, value[entry], ...(lower ? [lower[entry], upper[entry]] : [])]);
    });
    const file = new Blob(rows.map((row) => `${row.map(cell).join()}\n`), { type: "text/csv" });
    element("a", { href: URL.createObjectURL(file), download: "prediction.csv" }).click();
  }
}

function numberRows(result, { value, lower, upper }) {
  const sizes = result.axes.map((axis) => axis.values.length);
  return Array.from(value, (number, entry) => {
    const place = indicesOf(entry, sizes).flatMap((index, i) => (sizes[i] > 1 ? [format(result.axes[i].values[index])] : []));
    const digits = digitsFor(result.ranges[entry]);
    const interval = lower ? `${format(lower[entry], digits)} to ${format(upper[entry], digits)}` : "";
    const cells = [[withUnits(result), ...place].join(", "), format(number, digits), interval];
    return element("tr", {}, ...cells.map((text) => element("td", {}, text)));
  });
}

function showWarnings(chosen) {
  const outside = content.sliders.filter(({ low, high }, i) => design.values[i] < low || design.values[i] > high);
  const causes = outside.map(({ name, low, high }) => {
    const [from, to] = [low, high].map((value) => format(value, digitsFor([low, high])));
    return `'${name}' lies outside its training range of ${from} to ${to}`;
  });
  causes.push(...chosen.warnings);
  const lines = causes.length ? [...causes, "Do not trust these answers"] : [];
  const warning = document.getElementById("warning");
  warning.replaceChildren(...lines.map((line) => element("p", {}, `${line}.`)));
  warning.hidden = !causes.length;
}

function redraw() {
  const chosen = content.cases[flatIndex(design.choices, content.pickers.map((picker) => picker.options.length))];
  const position = content.sliders.map((slider, i) => positionOf(slider, design.values[i]));
  const predictions = content.results.map((result, i) => predict(result, chosen.results[i], centres, position));
  const rows = content.results.flatMap((result, i) => {
    if (!views[i]) return result.is_hidden ? [] : numberRows(result, predictions[i]);
    views[i].draw(predictions[i], chosen.example, predictions[result.mesh?.moves_with]?.value);
    return [];
  });
  document.querySelector("#numbers tbody").replaceChildren(...rows);
  document.getElementById("numbers").hidden = !rows.length;
  showWarnings(chosen);
  document.body.ariaBusy = "false";
}

// Many events of one drag share a frame.
function redrawSoon() {
  if (document.body.ariaBusy === "true") return;
  document.body.ariaBusy = "true";
  requestAnimationFrame(redraw);
}

const isField = (result) => result.mesh || result.axes.some((axis) => !axis.channel);
const views = content.results.map((result) => (isField(result) ? new FieldView(result) : null));
document.getElementById("controls").append(...content.sliders.map(addSlider), ...content.pickers.map(addPicker));
document.getElementById("fields").append(...views.filter(Boolean).map((view) => view.section));
document.getElementById("interval-heading").textContent = intervalName;
window.onresize = redrawSoon;
redraw();
