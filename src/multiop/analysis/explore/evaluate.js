// The prediction at the sliders' positions. This mirrors `Interpolant` in interpolant.py.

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
  const levels = interpolate(interpolants.value, centres, position).map((v) => Math.min(ceiling, Math.max(floor, v)));
  const end = (interpolant, sign) =>
    interpolant &&
    interpolate(interpolant, centres, position).map((gap, i) => fromLevel(levels[i] + sign * Math.max(0, gap), result));
  return {
    value: levels.map((level) => fromLevel(level, result)),
    lower: end(interpolants.below, -1),
    upper: end(interpolants.above, 1),
  };
}
