// Parts of Plotly figures that the views share.
//
// A view's `figure(size)` gives {viewport, whole, caption, tip(place, dot), base, layers}. `base` and each
// layer have any of {data, shapes, annotations}. `base` has the rest of the layout too, and a layer may add
// to the caption. A layer with nothing to show is falsy.

const MOST_DOTS = 1500; // Each is an SVG element.

const REACH = 5; // In pixels: how near a line the pointer must be.

// Plotly reads HTML tags and entities in labels.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const colourScale = (stops) => stops.map((colour, i) => [i / (stops.length - 1), colour]);
const coordinates = (places) =>
  Object.fromEntries(
    ["x", "y", "z"].slice(0, places[0]?.length).map((name, k) => [name, places.map((place) => place[k])]),
  );
const pathOf = (polylines, end = "") => polylines.map((places) => `M${places.join("L")}${end}`).join("");

function axis(label, range, more = {}) {
  const look = { showgrid: false, zeroline: false, showline: true, mirror: true, ticks: "outside" };
  const title = { text: escaped(label ?? ""), standoff: 6 };
  return {
    ...look,
    type: "linear",
    title,
    range: range && [...range],
    visible: Boolean(label),
    automargin: Boolean(label),
    exponentformat: "e",
    minexponent: 6,
    ...more,
  };
}

// Many lines as one SVG path, which is far quicker than a trace with gaps.
function strokes(polylines, color, width, more = {}) {
  return { type: "path", path: pathOf(polylines), line: { color, width }, opacity: 1, ...more };
}

function filled(polygons, fillcolor, name) {
  return {
    type: "path",
    path: pathOf(polygons, "Z"),
    fillcolor,
    line: { width: 0 },
    opacity: 1,
    layer: "below",
    name,
  };
}

const inLegend = (name) => ({ name, showlegend: true });

// An empty trace that stands for a named shape in the legend, where Plotly would draw any path as a hexagon.
function legendEntry({ name, line, fillcolor }) {
  const look = fillcolor
    ? { mode: "markers", marker: { symbol: "square", size: 12, color: fillcolor } }
    : { mode: "lines", line };
  return { x: [null], y: [null], ...inLegend(name), ...look };
}

// A discrete output has a tick at each of its values, if they are few.
const ticksOf = (output) => (outputs[output].values?.length <= 12 ? outputs[output].values : undefined);

// There is room for two bars: beside the plot, or below one that is higher than it is wide.
function colourBar(label, isFirst, size) {
  const [text, middle] = [escaped(label), isFirst ? 0.25 : 0.75];
  const beside = { y: 1 - middle, xpad: 4, title: { text, side: "right" } };
  const below = {
    orientation: "h",
    x: middle,
    y: -70 / size.height,
    yanchor: "top",
    ypad: 0,
    nticks: 4,
    title: { text, side: "bottom" },
  };
  return {
    len: 0.5,
    thickness: 12,
    outlinewidth: 0,
    exponentformat: "e",
    ...(size.width < size.height ? below : beside),
  };
}

// A Plotly colour axis for the output. Until the user zooms, it also spans the rest of the domain, so that
// colours keep their meaning from cut to cut.
function outputColours(cut, cells, size) {
  const { label, values, range } = outputs[cut.output];
  const inView = cut.valueRange(cells);
  const [cmin, cmax] =
    state.viewports.cut && !values && inView[0] < inView[1]
      ? inView
      : extent([...range, ...inView.filter(isFinite)]);
  const colorbar = { ...colourBar(label, true, size), tickvals: ticksOf(cut.output) };
  return { cmin, cmax: cmax > cmin ? cmax : cmin + 1, colorscale: colourScale(colours.output), colorbar };
}

const pixelsOf = ([x, y], viewport, size) => [
  shareOf(x, viewport.x) * size.width,
  shareOf(y, viewport.y) * size.height,
];

function nearestOn([start, end], place, viewport, size) {
  const [[x, y], [toX, toY], [atX, atY]] = [start, end, place].map((each) => pixelsOf(each, viewport, size));
  const [dx, dy] = [toX - x, toY - y];
  const along = clamp(((atX - x) * dx + (atY - y) * dy) / (dx * dx + dy * dy) || 0, 0, 1);
  return {
    distance: Math.hypot(x + along * dx - atX, y + along * dy - atY),
    place: start.map((from, k) => from + along * (end[k] - from)),
  };
}

// The item whose `segment` is under the pointer, if any.
function pointedAt(items, place, viewport, size) {
  const distance = ({ segment }) => nearestOn(segment, place, viewport, size).distance;
  return leastBy(
    items.filter((item) => distance(item) < REACH),
    distance,
  );
}

// Shades what lies in a viewport but not in the domain's outline.
function outsideShapes(outline, viewport) {
  if (areaShare(outline, viewport) > 1 - 1e-9) return [];
  const polygons = [rectangle(viewport), outline].filter((polygon) => polygon.length);
  return [filled(polygons, "#e4e7eb", "the cut leaves the domain")];
}

const unexploredShape = (polygons) => filled(polygons, "#aab1bb", "not explored");

function stateMarker(place) {
  const flat = { marker: { symbol: "cross-thin", size: 16, line: { color: colours.ink, width: 2 } } };
  const inSpace = { type: "scatter3d", marker: { symbol: "diamond", size: 4, color: colours.ink } };
  return {
    ...coordinates([place]),
    ...inLegend("state"),
    mode: "markers",
    hoverinfo: "skip",
    ...(place.length > 2 ? inSpace : flat),
  };
}

const shownValue = (region, point) =>
  region === NO_REGION ? NaN : outputAt(region, state.output, saturated(point));
const rowValue = (row) => shownValue(trace.regions[row], tracePoint(row));
const stateValue = () => shownValue(outcomeAt(state.point, 0).region, state.point);

// Says how the cut treats the inputs that are not its axes.
function cutCaption(cut, isPartlyOutside) {
  const others = freeInputs().filter((i) => !cut.axes.includes(i));
  const tied = others.filter((i) => cut.slopes[i].some(Boolean)).map((i) => inputs[i].name);
  const sentences = [
    tied.length &&
      `${abridged(tied, 4).join(", ")} move${tied.length > 1 ? "" : "s"} with the ${cut.axes.length > 1 ? "axes" : "axis"}.`,
    tied.length < others.length && "The other inputs keep the state's values.",
    isPartlyOutside &&
      others.length &&
      "In light grey, this cut leaves the domain; other states there may be in it.",
  ];
  return sentences.filter(Boolean).join(" ");
}

// The tip is about the nearest place with round numbers, which is less than a pixel from the pointer.
function cutTip(cut, viewport, pointer, row, side) {
  if (row !== undefined) return rowText(cut, row);
  const place = [viewport.x, viewport.y].map((range, k) =>
    clamp(roundedTo(pointer[k], 1e-3 * lengthOf(range)), ...range),
  );
  return lines(side && state.layers.abrupt && `${markText(side.rank)}\n`, placeText(cut, place));
}
