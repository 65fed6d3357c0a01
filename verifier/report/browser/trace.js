// The trace in a figure: a line for its steps, and a dot for each row that there is room for.

const rewards = trace?.reward?.filter((reward) => !isNaN(reward)).sort() ?? [];

// The trace's rows, those with the most unusual reward first. Where dots overlap, the first is kept.
const unusualness = (row) => Math.abs(trace.reward?.[row] - rewards[rewards.length >> 1]) || 0;
const rowsByInterest = sequence(trace?.lines.length ?? 0).sort((a, b) => unusualness(b) - unusualness(a));

// Keeps one row in each square of a grid, which is as fine as the number of dots allows.
function thinned(rows, places, viewport, size) {
  for (let side = 2; rows.length > MOST_DOTS; side *= 1.5) {
    const squares = new Map();
    for (const row of rows) {
      const [x, y] = pixelsOf(places[row], viewport, size);
      const square = Math.floor(x / side) * size.height + Math.floor(y / side);
      if (!squares.has(square)) squares.set(square, row);
    }
    rows = [...squares.values()];
  }
  return rows;
}

// Draws the trace's steps and rows. `placeOf(row)` has two or three coordinates, NaN for a row with no place.
function traceLayer(placeOf, viewport, size) {
  const places = sequence(rowsByInterest.length, placeOf);
  const inView = rowsByInterest.filter((row) => isInside(places[row], viewport));
  if (!inView.length) return undefined;
  const rows = thinned(inView, places, viewport, size).toReversed();
  const type = places[0].length > 2 ? "scatter3d" : "scatter";
  const steps = places.flatMap((place, row) =>
    trace.follows[row] ? [place] : [place.map(() => NaN), place],
  );
  const marker = { size: (rows.length > 500 ? 4 : 6) / (type === "scatter" ? 1 : 2), color: colours.trace };
  if (rewards.length) {
    Object.assign(marker, {
      color: rows.map((row) => trace.reward[row]),
      cmin: rewards[0],
      cmax: rewards.at(-1),
      colorscale: colourScale(colours.reward),
      colorbar: colourBar("reward", false, size),
    });
  }
  const line = { color: colours.trace, width: 1.5 };
  const opacity = clamp(500 / inView.length, 0.2, 0.9);
  return {
    data: [
      { type, ...coordinates(steps), ...inLegend("trace"), mode: "lines", line, opacity, hoverinfo: "skip" },
      {
        type,
        ...coordinates(rows.map((row) => places[row])),
        customdata: rows,
        mode: "markers",
        marker,
        hoverinfo: "none",
      },
    ],
    caption: [
      (slices.length > 1 || freeInputs().length > shownAxes().length) &&
        "The trace is projected onto the cut.",
      places[0].length > shownAxes().length && "A dot's height is what the policy gives for that row.",
    ],
  };
}
