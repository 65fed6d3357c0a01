// The page's data, and the policy as its tree gives it. A point is the inputs' values in the spec's units.

function unpack(key, value) {
  if (!value?.packed) return value;
  const text = atob(value.bytes);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new { int32: Int32Array, float32: Float32Array, float64: Float64Array }[value.packed](bytes.buffer);
}

const data = JSON.parse(document.getElementById("data").textContent, unpack);
const { inputs, outputs, assumptions, colours, marks, tree, graph, trace } = data;
const { slices } = tree;
const inputCount = inputs.length;
const regionCount = graph.sizes.length;
const edgeCount = graph.ranks.length;
const NO_REGION = -1;

const sequence = (length, item = (i) => i) => Array.from({ length }, (_, i) => item(i));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const dot = (weights, values) => sum(weights.map((weight, i) => weight * values[i]));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const extent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
const leastBy = (items, measure) =>
  items.reduce((best, item) => (measure(item) < measure(best) ? item : best), items[0]);

// Rules and laws are rows of weights, with the constant last, over inputs that are scaled to go from 0 to 1.
const rowOf = (rows, index) => rows.subarray(index * (inputCount + 1), (index + 1) * (inputCount + 1));
const ruleOf = (link) => rowOf(tree.planes, link);
const lawOf = (region, output) => rowOf(tree.laws, region * outputs.length + output);
const scaled = (point) => [...inputs.map(({ low, span }, i) => (point[i] - low) / span), 1];

// A link in the tree is a split's number, or -2 - region, or -1 for a part that was not explored.
const regionOf = (link) => -2 - link;

// The index of the slice with the point's discrete values, or -1.
const sliceAt = (point) =>
  slices.findIndex(({ values }) => values.every(([input, value]) => point[input] === value));

// Finds a point's region. It takes the point to be in the domain.
function locate(point) {
  const place = scaled(point);
  let link = slices[sliceAt(point)]?.root ?? -1;
  while (link >= 0) link = dot(place, ruleOf(link)) > 0 ? tree.on[link] : tree.off[link];
  return regionOf(link);
}

function squashed({ squash }, value) {
  if (!squash) return value;
  const curve = squash.kind === "tanh" ? Math.tanh(value) : 1 / (1 + Math.exp(-value));
  return clamp(squash.gain * curve + squash.offset, squash.low, squash.high);
}

const outputAt = (region, output, point) =>
  squashed(outputs[output], dot(scaled(point), lawOf(region, output)));
const tracePoint = (row) => trace.points.subarray(row * inputCount, (row + 1) * inputCount);

// For each region at an abrupt change: the change's rank, by the region on its other side.
const abruptNeighbours = new Map();
graph.ranks.forEach((rank, edge) => {
  for (const end of rank ? [0, 1] : []) {
    const region = graph.pairs[2 * edge + end];
    if (!abruptNeighbours.has(region)) abruptNeighbours.set(region, new Map());
    abruptNeighbours.get(region).set(graph.pairs[2 * edge + 1 - end], rank);
  }
});
const rankBetween = (region, other) => abruptNeighbours.get(region)?.get(other);
