// The ranges and linear assumptions: which of them a point breaks, and which inputs they tie together.

// A point this far beyond a limit, as a share of the ranges, is on it. A float32 log is that imprecise.
const TOLERANCE = 3e-7;

// How far `weights . point` varies over the ranges, or 1 if only fixed inputs are in it.
const reachOf = (weights) => sum(inputs.map(({ low, high }, i) => Math.abs(weights[i]) * (high - low))) || 1;

// Each is `low <= weights . point <= high`. An input's own range names it in `input`.
const ranges = inputs.map(({ low, high }, input) => {
  return { input, low, high, weights: inputs.map((_, i) => Number(i === input)), strict: [false, false] };
});
const limits = [...ranges, ...assumptions].map((limit) => ({
  ...limit,
  low: limit.low ?? -Infinity,
  high: limit.high ?? Infinity,
  slack: TOLERANCE * reachOf(limit.weights),
}));

// Moves each unbounded input to where the policy stops changing with it, if it is beyond there.
const saturated = (point) =>
  inputs.map(({ low, high, stated }, i) =>
    stated && stated[0] <= point[i] && point[i] <= stated[1] ? clamp(point[i], low, high) : point[i],
  );

function brokenLimits(point) {
  return limits.filter(({ weights, low, high, strict, slack }) => {
    const value = dot(weights, point);
    return [value - low, high - value].some((room, end) => room < (strict[end] ? 1e-6 * slack : -slack));
  });
}

// Puts the inputs that are fixed, or that equalities determine, where the free ones require.
function completed(point) {
  const completion = slices[sliceAt(point)]?.completion;
  return completion ? completion.map((row) => dot(row, [...point, 1])) : point;
}

// The assumptions that limit a sum of inputs on both sides, the narrowest first.
const bands = limits
  .filter(({ input, low, high }) => input === undefined && low < high && isFinite(high - low))
  .map(({ weights, low, high }) => ({ weights, width: high - low }))
  .sort((a, b) => a.width / reachOf(a.weights) - b.width / reachOf(b.weights));

// Gives each input's change per unit of each axis, as [inputs][axes]. Where moving along an axis would
// leave a band, one of the band's `movable` inputs moves too, so that the band's sum stays as it is.
function tiedSlopes(axes, movable) {
  const slopes = inputs.map((_, i) => axes.map((axis) => Number(axis === i)));
  const unassigned = new Set(movable.filter((i) => !axes.includes(i)));
  const followBand = ({ weights, width }) => {
    const influence = (i) => Math.abs(weights[i]) * inputs[i].span;
    const drifts = axes.map((_, k) => sum(weights.map((weight, i) => weight * slopes[i][k])));
    const able = [...unassigned].filter((i) => influence(i) > width);
    if (!able.length || drifts.every((drift, k) => Math.abs(drift) * inputs[axes[k]].span <= width))
      return false;
    const follower = leastBy(able, (i) => -influence(i));
    slopes[follower] = drifts.map((drift) => -drift / weights[follower]);
    weights.forEach((weight, i) => weight && unassigned.delete(i));
    return true;
  };
  while (bands.some(followBand));
  return slopes;
}
