// The output against one input.

// Follows the law of each region on a line from left to right. It breaks off wherever the value jumps.
function curveOf(cut, cells, viewport, size) {
  const pieces = cells
    .map(({ region, polygon }) => ({ region, range: boundsOf(polygon).x }))
    .sort((a, b) => a.range[0] - b.range[0]);
  const places = [];
  for (const { region, range } of pieces) {
    const steps = Math.ceil((size.width * lengthOf(range)) / lengthOf(viewport.x) / 2) || 1;
    const piece = sequence(steps + 1, (i) => between(range, i / steps)).map((x) => [
      x,
      cut.valueAt(x, 0, region),
    ]);
    const [lastX, lastValue] = places.at(-1) ?? piece[0];
    const isBroken =
      range[0] - lastX > 1e-6 * lengthOf(viewport.x) ||
      (outputs[cut.output].values && lastValue !== piece[0][1]);
    places.push(...(isBroken ? [[NaN, NaN]] : []), ...piece);
  }
  return places;
}

const curveView = {
  name: "Curve",
  space: "cut",
  axisCount: 1,
  onlyAcross: true,
  figure(size) {
    const cut = currentCut();
    const [input, output] = [inputs[cut.axes[0]], outputs[cut.output]];
    const strip = cutViewport(cut);
    const { outline, cells, unexplored, boundaries } = cut.partition(strip);
    const [low, high] = cells.length ? cut.valueRange(cells) : output.range;
    const padding = 0.08 * (high - low || lengthOf(output.range) || 1);
    const viewport = { x: strip.x, y: [low - padding, high + padding] };
    const upright = (places) => places.map(([x, y]) => [x, between(viewport.y, y)]);
    const sides = cut.abruptSides(cells, strip).map((side) => ({ ...side, segment: upright(side.segment) }));
    const outside = outsideShapes(upright(outline), viewport);
    const onCurve = (x) => [x, cut.valueAt(x, 0)];

    const curve = { ...coordinates(curveOf(cut, cells, strip, size)), mode: "lines", hoverinfo: "skip" };
    const opacity = clamp(10 / boundaries.length, 0.08, 0.3);
    return {
      viewport,
      whole: cut.whole,
      base: {
        data: [
          { ...curve, line: { color: colours.edge, width: 2.5 } },
          stateMarker([state.point[cut.axes[0]], stateValue()]),
        ],
        xaxis: axis(input.label, viewport.x),
        yaxis: axis(output.label, viewport.y, {
          fixedrange: true,
          showgrid: true,
          tickvals: ticksOf(cut.output),
        }),
        shapes: [unexploredShape(unexplored.map(upright)), ...outside],
        annotations: sideLabels(cells, strip, ({ polygon }) => [
          between(boundsOf(polygon).x, 0.5),
          between(viewport.y, 0.93),
        ]),
      },
      layers: {
        boundaries: boundaries.length && {
          shapes: [strokes(boundaries.map(upright), colours.ink, 0.7, { opacity })],
        },
        abrupt: abruptLayer(sides, (rank) => onCurve(marks[rank - 1].point[cut.axes[0]]), viewport, size),
        trace: traceLayer((row) => [tracePoint(row)[cut.axes[0]], rowValue(row)], viewport, size),
      },
      caption: [
        `${output.name} against ${input.name}. Thin lines part the regions.`,
        cutCaption(cut, outside.length),
      ],
      tip: (place, row) => cutTip(cut, viewport, place, row, pointedAt(sides, place, viewport, size)),
    };
  },
};
