// What the user has chosen, and the changes that the controls make to it.

const DEEPEST_ZOOM = 1e-5; // Beyond it, the float32 numbers in the page would show.

const state = {
  view: null,
  output: data.start.output,
  axes: data.start.axes,
  point: roundestInside(data.start.point),
  held: new Set(), // Inputs that stay at their values, though an assumption ties them to an axis.
  viewports: {}, // The part in view of "cut", "graph" and "tree", where it is not the first one.
  camera: null, // The surface's {turn, tilt, isTurned}, once it has been drawn.
  mark: null, // The chosen abrupt change: {rank, regions, heldBefore}.
  layers: { boundaries: true, abrupt: true, boxes: false, trace: true },
};

// Rounds a point to a share of the ranges, and its discrete inputs to their values.
function tidied(point, share) {
  return completed(
    inputs.map(({ low, high, values }, i) =>
      values
        ? leastBy(values, (value) => Math.abs(value - point[i]))
        : clamp(rounded(i, point[i], share), low, high),
    ),
  );
}

function roundestInside(point) {
  const candidates = [1e-3, 1e-4, 1e-6, 1e-9].map((share) => tidied(point, share));
  return (
    candidates.find((each) => !brokenLimits(each).length && locate(each) !== NO_REGION) ?? candidates.at(-1)
  );
}

const freeInputs = () => (slices[sliceAt(state.point)] ?? slices[0]).free;
const shownAxes = () => state.axes.slice(0, state.view.axisCount || 2);
const slopesHolding = (held) =>
  tiedSlopes(
    shownAxes(),
    freeInputs().filter((i) => !held.has(i)),
  );
const currentCut = () => new Cut(state.point, shownAxes(), slopesHolding(state.held), state.output);

// An input that is set keeps its value all over the picture. Setting an axis moves the state along the cut.
function setInput(input, value) {
  const axis = shownAxes().indexOf(input);
  const change = value - state.point[input];
  if (axis < 0) state.held.add(input);
  const moved = slopesHolding(state.held).map((slopes, i) => {
    if (i === input) return value;
    return slopes[axis] ? rounded(i, state.point[i] + slopes[axis] * change, 1e-9) : state.point[i];
  });
  state.point = completed(moved);
  if (inputs[input].values) delete state.viewports.tree;
  setAxes(state.axes);
}

// Takes the first two of these inputs that are free, and others if too few are.
function setAxes(wanted) {
  const free = freeInputs();
  const axes = [...new Set([...wanted, ...free])].filter((i) => free.includes(i)).slice(0, 2);
  if (String(axes) !== String(state.axes)) delete state.viewports.cut;
  state.axes = axes;
}

// Makes a viewport fit into the whole, and no smaller than the deepest zoom.
function confined(viewport, whole) {
  const confine = (range, [low, high]) => {
    const length = clamp(lengthOf(range), DEEPEST_ZOOM * (high - low), high - low);
    const start = clamp(between(range, 0.5) - length / 2, low, high - length);
    return length === high - low ? [low, high] : [start, start + length];
  };
  return { x: confine(viewport.x, whole.x), y: confine(viewport.y, whole.y) };
}

// The viewport on the cut. At first it is around the part that lies in the domain.
function cutViewport(cut) {
  const outline = cut.outline(cut.whole);
  const padded = (range) => [between(range, -0.1), between(range, 1.1)];
  const { x, y } = boundsOf(outline);
  const first = outline.length ? { x: padded(x), y: padded(y) } : cut.whole;
  const viewport = { ...first, ...state.viewports.cut };
  return confined(cut.axes.length > 1 ? viewport : { ...viewport, y: cut.whole.y }, cut.whole);
}

// Finds the regions on both sides of an abrupt change at its point, and the input that crosses it fastest.
function crossingOf(rank) {
  const regionsAlong = (input, share) =>
    [-share, share].map((step) =>
      locate(completed(state.point.with(input, state.point[input] + step * inputs[input].span))),
    );
  for (const share of [1e-6, 2e-6, 4e-6, 1e-5, 1e-4]) {
    const crossing = freeInputs().filter((i) => rankBetween(...regionsAlong(i, share)) === rank);
    if (!crossing.length) continue;
    const regions = regionsAlong(crossing[0], share);
    const [before, after] = regions.map((region) => lawOf(region, state.output));
    const preferred = [...state.axes.filter((i) => crossing.includes(i)), ...crossing];
    const input = leastBy(preferred, (i) => -Math.abs(after[i] - before[i]));
    return { input, regions: regionsAlong(input, share) };
  }
  return { input: state.axes[0], regions: [] };
}

// Puts the state on an abrupt change, and zooms in until each of its two regions fills a fifth of the view.
// All other inputs are held, so that the slopes in view are the gains that the change's text gives.
function goToMark(rank) {
  const heldBefore = state.mark?.heldBefore ?? state.held;
  state.point = tidied(marks[rank - 1].point, 1e-6);
  state.output = marks[rank - 1].output;
  const { input, regions } = crossingOf(rank);
  setAxes(shownAxes().includes(input) ? state.axes : [input, ...state.axes]);
  state.mark = { rank, regions, heldBefore };
  state.held = new Set(freeInputs());
  const cut = currentCut();
  const [x, y] = cut.placeOf(state.point);
  for (let share = 0.4; share > DEEPEST_ZOOM; share /= 1.5) {
    const around = (centre, range) => [-0.5, 0.5].map((side) => centre + side * share * lengthOf(range));
    state.viewports.cut = {
      x: around(x, cut.whole.x),
      ...(cut.axes.length > 1 && { y: around(y, cut.whole.y) }),
    };
    const viewport = cutViewport(cut);
    const { cells } = cut.partition(viewport, 0.02);
    const areaOf = (region) =>
      sum(cells.filter((cell) => cell.region === region).map(({ polygon }) => areaShare(polygon, viewport)));
    if (regions.every((region) => areaOf(region) >= 0.2)) break;
  }
}

function leaveMark() {
  state.held = state.mark.heldBefore;
  state.mark = null;
  delete state.viewports.cut;
}
