// The control surface above the regions. Zooming and moving change its ranges, so its axes stay in view.

const hasWebGL = () => (hasWebGL.known ??= Boolean(document.createElement("canvas").getContext("webgl")));
const MESH_STEPS = 90;

// Covers a convex outline with triangles, in rows that each go from its left side to its right one.
function meshOf(cut, outline) {
  const { y: heights } = boundsOf(outline);
  const vertices = sequence(outline.length && MESH_STEPS + 1).flatMap((row) => {
    const y = between(heights, clamp(row / MESH_STEPS, 1e-6, 1 - 1e-6));
    const widths = widthAt(outline, y);
    return sequence(MESH_STEPS + 1, (column) => between(widths, column / MESH_STEPS)).map((x) => [
      x,
      y,
      cut.valueAt(x, y),
    ]);
  });
  // A discrete output takes no values between its levels.
  const isJoined = (a, b) => (outputs[cut.output].values ? a === b : !isNaN(a - b));
  const triangles = sequence(vertices.length && MESH_STEPS ** 2)
    .map((square) => square + Math.floor(square / MESH_STEPS))
    .flatMap((first) => [1, MESH_STEPS + 1].map((step) => [first, first + step, first + MESH_STEPS + 2]))
    .filter((corners) => corners.every((corner) => isJoined(vertices[corner][2], vertices[corners[0]][2])));
  const [i, j, k] = sequence(3, (corner) => triangles.map((corners) => corners[corner]));
  const { x, y, z } = coordinates(vertices.map(([x, y, z]) => [x, y, z || 0]));
  return {
    type: "mesh3d",
    x,
    y,
    z,
    i,
    j,
    k,
    intensity: z,
    coloraxis: "coloraxis",
    hoverinfo: "none",
    lighting: { ambient: 0.75, diffuse: 0.4, specular: 0 },
  };
}

function linesInSpace(polylines, color, width, more = {}) {
  const places = polylines.flatMap((polyline) => [...polyline, [NaN, NaN, NaN]]);
  const lines = { type: "scatter3d", ...coordinates(places), mode: "lines", line: { color, width } };
  return polylines.length && { data: [{ ...lines, hoverinfo: "skip", ...more }] };
}

// Looks from the corner where the surface is lowest, so that it hides little of itself. The angles are in radians.
function firstCamera({ x = [], y, z = [] }, viewport) {
  const mean = sum(z) / z.length;
  const rise = (values, range) =>
    sum(z.map((height, i) => (height - mean) * (shareOf(values[i], range) - 0.5)));
  return { turn: Math.atan2(rise(y, viewport.y) < 0 ? 5 : -5, rise(x, viewport.x) < 0 ? 2 : -2), tilt: 0.42 };
}

function cameraOf({ turn, tilt }, size) {
  const distance = Math.max(2.05, (1.9 * size.height) / size.width);
  const eye = {
    x: distance * Math.cos(tilt) * Math.cos(turn),
    y: distance * Math.cos(tilt) * Math.sin(turn),
    z: distance * Math.sin(tilt),
  };
  return { eye, center: { x: 0, y: 0, z: -0.2 } };
}

function surfaceFigure(size) {
  const cut = currentCut();
  const viewport = cutViewport(cut);
  const { outline, cells, boundaries } = cut.partition(viewport, 6 / size.width);
  const coloraxis = outputColours(cut, cells, size);
  const heights = [-0.3, 1.03].map((share) => between([coloraxis.cmin, coloraxis.cmax], share));
  const onFloor = (segments) =>
    segments.map((places) => places.map((place) => [...place, between(heights, 0.002)]));
  const onSurface = ({ segment: [from, to], region }) =>
    sequence(5, (i) => from.map((start, k) => between([start, to[k]], i / 4))).map(([x, y]) => [
      x,
      y,
      cut.valueAt(x, y, region) + 0.004 * lengthOf(heights),
    ]);
  const mesh = meshOf(cut, outline);
  const spaceAxis = (label, range) =>
    axis(label, range, { showgrid: true, showspikes: false, mirror: false, nticks: 6 });
  const [xaxis, yaxis] = cut.axes.map((i, k) => spaceAxis(inputs[i].label, [viewport.x, viewport.y][k]));
  const scene = {
    xaxis,
    yaxis,
    zaxis: { ...spaceAxis(outputs[cut.output].label, heights), tickvals: ticksOf(cut.output) },
    dragmode: false,
    aspectratio: { x: 1, y: 1, z: 0.7 },
    camera: cameraOf((state.camera ??= firstCamera(mesh, viewport)), size),
  };
  return {
    viewport,
    whole: cut.whole,
    base: {
      data: [mesh, stateMarker([...cut.placeOf(state.point), stateValue()])],
      scene,
      coloraxis,
      margin: { l: 0, r: 0, t: 0, b: 0 },
    },
    layers: {
      boundaries: linesInSpace(
        onFloor([...sidesOf(outline), ...longest(boundaries, viewport, 4000)]),
        "#8a929e",
        1,
      ),
      abrupt: linesInSpace(
        cut.abruptSides(cells, viewport).map(onSurface),
        colours.abrupt,
        4,
        inLegend("abrupt change"),
      ),
      boxes: linesInSpace(onFloor(innerBoxesIn(cut, viewport)), colours.edge, 2, inLegend("inner box")),
      trace: traceLayer((row) => [...cut.placeOf(tracePoint(row)), rowValue(row)], viewport, size),
    },
    caption: [
      "The output above the regions. Drag to turn it. Once zoomed in, move it with Shift or the right button held, or with two fingers.",
      cutCaption(cut, false),
    ],
    tip: (place, row) => cutTip(cut, viewport, place, row),
  };
}

const surfaceView = {
  name: "Surface",
  space: "cut",
  axisCount: 2,
  figure(size) {
    if (hasWebGL()) return surfaceFigure(size);
    if (outputs[state.output].values)
      return mapFigure(size, HEATMAP, 2, "This browser has no WebGL, so the levels are shown as colours.");
    const look = {
      type: "contour",
      ncontours: 14,
      contours: { showlabels: true, labelfont: { color: colours.ink } },
      line: { color: colours.ink, width: 1 },
    };
    return mapFigure(
      size,
      look,
      5,
      "This browser has no WebGL, so the surface is shown by its contour lines.",
    );
  },
};
