// The policy, and the cut through it that is on show. Inputs go from 0 to 1.

function unpack(key, value) {
  if (!value?.packed) return value;
  const text = atob(value.bytes),
    bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new (value.packed === "Int32" ? Int32Array : Float32Array)(bytes.buffer);
}

const data = JSON.parse(document.getElementById("data").textContent, unpack);
const { inputs, outputs, colours, marks, tree, graph, trace } = data;
const size = inputs.length,
  regionCount = graph.sizes.length,
  edgeCount = graph.ranks.length;
const state = { ...data.start, mark: 0, boundaries: true, abrupt: true, trace: true, boxes: false };
const cut = {};

const pairKey = (a, b) => Math.min(a, b) * regionCount + Math.max(a, b);
const abruptRanks = new Map(),
  isAbrupt = new Uint8Array(regionCount);
graph.ranks.forEach((rank, edge) => {
  if (!rank) return;
  const [a, b] = graph.pairs.subarray(2 * edge, 2 * edge + 2);
  abruptRanks.set(pairKey(a, b), rank);
  isAbrupt[a] = isAbrupt[b] = 1;
});

function dot(rows, start, point) {
  let sum = rows[start + size];
  for (let i = 0; i < size; i++) sum += rows[start + i] * point[i];
  return sum;
}

// Turns rows over the inputs into rows of three over the cut: the constant, and the slope along each axis.
function onCut(rows, first, stride, count) {
  const result = new Float64Array(3 * count),
    [origin, right, top] = cut.frame;
  for (let i = 0; i < count; i++) {
    const start = first + i * stride,
      base = (result[3 * i] = dot(rows, start, origin));
    result[3 * i + 1] = dot(rows, start, right) - base;
    result[3 * i + 2] = dot(rows, start, top) - base;
  }
  return result;
}

// How much an input changes with each axis: by least squares, where assumptions tie it to them.
function slopesOf(input) {
  const ties = data.covariance,
    [a, b] = state.axes;
  const determinant = ties && b !== undefined && ties[a][a] * ties[b][b] - ties[a][b] ** 2;
  if (!determinant) return [0, 0];
  const [withA, withB] = [ties[input][a], ties[input][b]];
  return [withA * ties[b][b] - withB * ties[a][b], withB * ties[a][a] - withA * ties[a][b]].map(
    (part) => part / determinant,
  );
}

function pointAt(x, y) {
  const [dx, dy] = [x - state.point[state.axes[0]], y - state.point[state.axes.at(-1)]];
  const point = state.point.map((value, i) => value + slopesOf(i)[0] * dx + slopesOf(i)[1] * dy);
  state.axes.forEach((input, k) => (point[input] = k ? y : x));
  return tree.slices[state.slice].completion.map((row) => dot(row, 0, point));
}

function updateCut() {
  cut.root = tree.slices[state.slice].root;
  cut.frame = [pointAt(0, 0), pointAt(1, 0), pointAt(0, 1)];
  cut.planes = onCut(tree.planes, 0, size + 1, tree.on.length);
  cut.laws = onCut(tree.laws, state.output * (size + 1), outputs.length * (size + 1), regionCount);
  cut.walls = onCut(tree.walls.flat(), 0, size + 1, tree.walls.length);
  // A cut may lie in a wall, and rounding must not put it outside.
  tree.walls.forEach((wall, i) => (cut.walls[3 * i] += 1e-9 * Math.max(...wall.map(Math.abs))));
  const output = outputs[state.output];
  let [low, high] = output.range ?? [Infinity, -Infinity];
  for (let row = 0; row <= 100; row++) {
    walk(0, row / 100, 1, 0, (region, from, to) => {
      for (const x of region < 0 ? [] : [from, to]) {
        const value = valueAt(region, x, row / 100);
        [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    });
  }
  output.range = [low, high];
  [cut.low, cut.high] = high > low ? [low, high] : high === low ? [low - 1, low + 1] : [0, 1];
}

// Calls visit(region, from, to) for each piece of the line (x, y) + t * (dx, dy), with t from 0 to 1.
function walk(x, y, dx, dy, visit) {
  const { planes, walls } = cut;
  let from = 0,
    to = 1;
  for (let i = 0; i < walls.length; i += 3) {
    const room = walls[i] + walls[i + 1] * x + walls[i + 2] * y,
      rate = walls[i + 1] * dx + walls[i + 2] * dy;
    if (rate > 0) from = Math.max(from, -room / rate);
    else if (rate < 0) to = Math.min(to, -room / rate);
    else if (room < 0) return;
  }
  const waiting = from < to ? [cut.root, to] : [];
  while (waiting.length) {
    let end = waiting.pop(),
      link = waiting.pop();
    while (link >= 0) {
      const i = 3 * link,
        base = planes[i] + planes[i + 1] * x + planes[i + 2] * y;
      const rate = planes[i + 1] * dx + planes[i + 2] * dy,
        zero = -base / rate;
      if (zero > from && zero < end) {
        waiting.push(rate > 0 ? tree.on[link] : tree.off[link], end);
        end = zero;
      }
      link = base + (rate * (from + end)) / 2 > 0 ? tree.on[link] : tree.off[link];
    }
    visit(-2 - link, from, end);
    from = end;
  }
}

function regionAt(x, y) {
  let found = -1;
  walk(x, y, 0, 0, (region) => (found = region));
  return found;
}

function squashed(output, value) {
  if (!output.tail) return value;
  const [kind, gain, offset, low, high] = output.tail;
  const curve = kind === "tanh" ? Math.tanh(value) : 1 / (1 + Math.exp(-value));
  return Math.min(Math.max(gain * curve + offset, low), high);
}

function valueAt(region, x, y) {
  const laws = cut.laws,
    i = 3 * region;
  return squashed(outputs[state.output], laws[i] + laws[i + 1] * x + laws[i + 2] * y);
}

const lawStart = (region, output) => (region * outputs.length + output) * (size + 1);
const outputAt = (region, k, point) => squashed(outputs[k], dot(tree.laws, lawStart(region, k), point));
const tracePoint = (row) => trace.points.subarray(row * size, (row + 1) * size);

const short = (value, digits = 4) => String(+value.toPrecision(digits));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function affineText(rows, start) {
  let constant = rows[start + size],
    terms = [],
    scale = 0;
  inputs.forEach(({ name, low, span }, i) => {
    const weight = rows[start + i] / span;
    [constant, scale] = [constant - weight * low, scale + Math.abs(weight * low)];
    if (weight) terms.push(`${short(weight)} ${name}`);
  });
  if (terms.length > 16) terms = [...terms.slice(0, 15), `(${terms.length - 15} more)`];
  // Less than this is left over from float32.
  if (Math.abs(constant) > 3e-7 * scale || !terms.length) terms.push(short(constant));
  return terms.join(" + ").replaceAll("+ -", "- ");
}

function regionText(region) {
  const lines = [`Region ${region}: ${short(100 * graph.sizes[region], 3)}% ${graph.measure}`];
  outputs.slice(0, 8).forEach(({ name, form }, k) => {
    lines.push(`${name} = ${form.replace("@", () => affineText(tree.laws, lawStart(region, k)))}`);
  });
  if (trace) {
    const [visits, passes] = [trace.visits[region], trace.passes[region]];
    lines.push(`Trace: ${counted(visits, "row")} in it, ${counted(passes, "step")} over it`);
  }
  return lines.join("\n");
}

function pointText(region, point) {
  const moving = inputs.map((_, i) => i).filter((i) => state.axes.includes(i) || slopesOf(i).some(Boolean));
  const at = moving
    .slice(0, 12)
    .map((i) => `${inputs[i].name} = ${short(inputs[i].low + inputs[i].span * point[i], 6)}`);
  const value = `${outputs[state.output].name} = ${short(outputAt(region, state.output, point))}`;
  return `${at.join(", ")} gives ${value}\n${regionText(region)}`;
}

function rowText(row) {
  const reward = trace.reward && !isNaN(trace.reward[row]) ? `, reward ${short(trace.reward[row])}` : "";
  const region = trace.regions[row],
    place = region < 0 ? "In no region" : pointText(region, tracePoint(row));
  return `Line ${trace.lines[row]} of the trace${reward}\n${place}`;
}

// 256 colours as [red, green, blue].
function ramp(stops) {
  const channels = stops.map((hex) => [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16)));
  return Array.from({ length: 256 }, (_, i) => {
    const at = (i / 255.001) * (stops.length - 1),
      k = Math.floor(at);
    return channels[k].map((low, c) => Math.round(low + (at - k) * (channels[k + 1][c] - low)));
  });
}

const outputRamp = ramp(colours.output),
  rewardRamp = ramp(colours.reward);
const pick = (colours, share) => colours[Math.min(Math.max(Math.round(255 * share) || 0, 0), 255)];
const rewards = trace?.reward?.filter((reward) => !isNaN(reward)).sort() ?? [];
