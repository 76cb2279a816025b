// The prediction at the sliders' positions. This mirrors `Interpolant` and `PointNetwork`.

const KERNELS = {
  gaussian: (squared) => Math.exp(-squared / 2),
  matern: (squared) => {
    const r = Math.sqrt(5 * squared);
    return (1 + r + (r * r) / 3) * Math.exp(-r);
  },
};

function unpack(text, Type) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) bytes[i] = letters.charCodeAt(i);
  return new Type(bytes.buffer);
}

function interpolate(interpolant, centres, position) {
  interpolant.arrays ??= {
    weights: unpack(interpolant.weights, Float64Array),
    modes: unpack(interpolant.modes, Float32Array),
    mean: unpack(interpolant.mean, Float64Array),
  };
  const { weights, modes, mean } = interpolant.arrays;
  const { rank, lengths } = interpolant;
  const coefficients = new Float64Array(rank);
  for (let centre = 0; centre < interpolant.centres; centre++) {
    let squared = 0;
    for (let i = 0; i < position.length; i++) {
      squared += ((position[i] - centres[centre * position.length + i]) / lengths[i]) ** 2;
    }
    const correlation = KERNELS[interpolant.kernel](squared);
    for (let mode = 0; mode < rank; mode++) coefficients[mode] += correlation * weights[centre * rank + mode];
  }
  const values = mean.slice();
  for (let mode = 0; mode < rank; mode++) {
    const coefficient = coefficients[mode];
    const start = mode * values.length;
    for (let i = 0; i < values.length; i++) values[i] += coefficient * modes[start + i];
  }
  return values;
}

function applyLayer([weights, bias], from, to) {
  for (let row = 0; row < to.length; row++) {
    let sum = bias[row];
    for (let i = 0, start = row * from.length; i < from.length; i++) sum += weights[start + i] * from[i];
    to[row] = sum;
  }
}

// Returns the value, and the widths of any interval, by the name of each part.
function runNetwork(network, position) {
  network.arrays ??= {
    layers: network.layers.map((layer) => layer.map((tensor) => unpack(tensor, Float32Array))),
    places: unpack(network.places, Float32Array),
    units: unpack(network.units, Float64Array),
  };
  const { layers, places, units } = network.arrays;
  const features = places.length / units.length;
  const inputs = Float64Array.from([...position.map((share) => 4 * share - 2), ...Array(features).fill(0)]);
  const [hidden, value, gate, change] = Array.from({ length: 4 }, () => new Float64Array(layers[0][1].length));
  const outputs = new Float64Array(network.parts.length);
  const parts = network.parts.map(() => new Float64Array(units.length));
  const bound = network.gate_bound;
  units.forEach((unit, entry) => {
    inputs.set(places.subarray(entry * features, (entry + 1) * features), position.length);
    applyLayer(layers[0], inputs, hidden);
    for (let first = 1; first < layers.length - 1; first += 3) {
      applyLayer(layers[first], hidden, value);
      applyLayer(layers[first + 1], hidden, gate);
      for (let i = 0; i < value.length; i++) value[i] *= Math.min(bound, Math.max(-bound, gate[i])) / (1 + Math.exp(-value[i]));
      applyLayer(layers[first + 2], value, change);
      for (let i = 0; i < hidden.length; i++) hidden[i] += change[i];
    }
    applyLayer(layers.at(-1), hidden, outputs);
    parts.forEach((part, i) => (part[entry] = unit * (network.mean[i] + network.scale * outputs[i])));
  });
  return Object.fromEntries(network.parts.map((name, i) => [name, parts[i]]));
}

// A result on a log scale is interpolated as its logarithm, which below the knee follows its tangent.
function fromLevel(level, { log, knee }) {
  if (!log) return level;
  if (knee === null) return Math.exp(level);
  const above = Math.max(level, Math.log(knee));
  return Math.max(0, Math.exp(above) + (level - above) * knee);
}

// Returns the values of one output or quantity, with the ends of their interval if it has one.
function predict(result, interpolants, centres, position) {
  const [floor, ceiling] = [interpolants.floor ?? -Infinity, interpolants.ceiling ?? Infinity];
  const [lowest, highest] = [result.limits[0] ?? -Infinity, result.limits[1] ?? Infinity];
  const ofNetwork = interpolants.network && runNetwork(interpolants.network, position);
  const part = (name) => ofNetwork?.[name] ?? (interpolants[name] && interpolate(interpolants[name], centres, position));
  const levels = part("value").map((level) => Math.min(ceiling, Math.max(floor, level)));
  const bounded = (level) => Math.min(highest, Math.max(lowest, fromLevel(level, result)));
  const end = (name, sign) => part(name)?.map((gap, i) => bounded(levels[i] + sign * Math.max(0, gap)));
  return { value: levels.map(bounded), lower: end("below", -1), upper: end("above", 1) };
}
