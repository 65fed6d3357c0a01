// The cut from above: the output as colour, and the regions' boundaries.

const MOST_BOUNDARIES = 20000;
const HEATMAP = { type: "heatmap", zsmooth: "fast" };

// Samples the output within an outline, at the centres of squares of about `side` pixels.
function sampled(cut, outline, viewport, size, side) {
  const [columns, rows] = [size.width, size.height].map((length) => Math.ceil(length / side));
  const [dx, dy] = [lengthOf(viewport.x) / columns, lengthOf(viewport.y) / rows];
  const [x0, y0] = [viewport.x[0] + dx / 2, viewport.y[0] + dy / 2];
  const xs = sequence(columns, (column) => x0 + column * dx);
  const z = sequence(rows, (row) => y0 + row * dy).map((y) => {
    const [left, right] = widthAt(outline, y);
    return xs.map((x) => (left - dx / 2 <= x && x <= right + dx / 2 ? cut.valueAt(x, y) : NaN));
  });
  return { x0, dx, y0, dy, z, coloraxis: "coloraxis", hoverinfo: "skip" };
}

function longest(segments, viewport, most) {
  if (segments.length <= most) return segments;
  const lengths = Float64Array.from(segments, ([[x, y], [toX, toY]]) =>
    Math.hypot((toX - x) / lengthOf(viewport.x), (toY - y) / lengthOf(viewport.y)),
  );
  const shortest = lengths.toSorted().at(-most);
  return segments.filter((_, i) => lengths[i] >= shortest);
}

const innerBoxesIn = (cut, viewport) =>
  cut.innerBoxes().flatMap((box) => {
    const { x, y } = boundsOf(box);
    const part = {
      x: x.map((end) => clamp(end, ...viewport.x)),
      y: y.map((end) => clamp(end, ...viewport.y)),
    };
    return lengthOf(part.x) && lengthOf(part.y) ? sidesOf(rectangle(part)) : [];
  });

// `look` makes a Plotly trace of the output, which is sampled every `step` pixels.
function mapFigure(size, look, step, caption) {
  const cut = currentCut();
  const viewport = cutViewport(cut);
  const { outline, cells, unexplored, boundaries } = cut.partition(viewport, 3 / size.width);
  const shown = longest(boundaries, viewport, MOST_BOUNDARIES);
  const sides = cut.abruptSides(cells, viewport);
  const boxes = innerBoxesIn(cut, viewport);
  const outside = outsideShapes(outline, viewport);
  const [xaxis, yaxis] = cut.axes.map((i, k) => axis(inputs[i].label, [viewport.x, viewport.y][k]));
  const labels = sideLabels(cells, viewport, ({ polygon }) => centreOf(polygon));
  // The more boundaries there are, the paler each is, so that the colours always show.
  const opacity = clamp(8 / Math.sqrt(shown.length), 0.1, 0.4);
  return {
    viewport,
    whole: cut.whole,
    base: {
      data: [
        { ...look, ...sampled(cut, outline, viewport, size, step) },
        stateMarker(cut.placeOf(state.point)),
      ],
      xaxis,
      yaxis,
      coloraxis: outputColours(cut, cells, size),
      shapes: [unexploredShape(unexplored), ...outside],
      annotations: labels,
    },
    layers: {
      boundaries: shown.length && { shapes: [strokes(shown, colours.ink, 0.7, { opacity })] },
      abrupt: abruptLayer(sides, (rank) => cut.placeOf(marks[rank - 1].point), viewport, size),
      boxes: boxes.length && { shapes: [strokes(boxes, colours.edge, 1, { name: "inner box" })] },
      trace: traceLayer((row) => cut.placeOf(tracePoint(row)), viewport, size),
    },
    caption: [
      caption,
      shown.length < boundaries.length && "Only the longest boundaries are drawn; zoom in for all.",
      cutCaption(cut, outside.length),
    ],
    tip: (place, row) => cutTip(cut, viewport, place, row, pointedAt(sides, place, viewport, size)),
  };
}

const mapView = {
  name: "Map",
  space: "cut",
  axisCount: 2,
  figure: (size) => mapFigure(size, HEATMAP, 2, "Colour is the output, and thin lines part the regions."),
};
