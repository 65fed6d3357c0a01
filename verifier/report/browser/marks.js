// The abrupt changes in a figure: their lines, their numbers, and the names of their two sides.

const MOST_TAGS = 10;

// Numbers the abrupt changes, given as a map from rank to place. Tags turn by the golden angle, so that
// those of close changes keep apart.
function tags(places) {
  return [...places]
    .sort(([a], [b]) => a - b)
    .filter(([rank], i) => i < MOST_TAGS || rank === state.mark?.rank)
    .map(([rank, [x, y]]) => ({
      x,
      y,
      ax: 26 * Math.cos(2.4 * rank),
      ay: -26 * Math.sin(2.4 * rank),
      text: String(rank),
      arrowwidth: 1,
      arrowcolor: colours.ink,
      bordercolor: colours.abrupt,
      bgcolor: rank === state.mark?.rank ? "#ffd8bd" : "white",
    }));
}

// Draws abrupt changes from their {segment, rank}. Each one's tag is at the place nearest to `aim(rank)`.
function abruptLayer(sides, aim, viewport, size) {
  if (!sides.length) return undefined;
  const nearest = new Map();
  for (const { segment, rank } of sides) {
    const found = nearestOn(segment, aim(rank), viewport, size);
    if (!(nearest.get(rank)?.distance < found.distance)) nearest.set(rank, found);
  }
  const segments = (some) => some.map(({ segment }) => segment);
  return {
    shapes: [
      strokes(segments(sides), colours.abrupt, 2, { name: "abrupt change" }),
      strokes(segments(sides.filter(({ rank }) => rank === state.mark?.rank)), "#b3150a", 4),
    ],
    annotations: tags([...nearest].map(([rank, { place }]) => [rank, place])),
  };
}

// Names the regions on both sides of the chosen abrupt change, where they have room.
function sideLabels(cells, viewport, placeIn) {
  return cells
    .filter(
      ({ region, polygon }) => state.mark?.regions.includes(region) && areaShare(polygon, viewport) > 0.05,
    )
    .map((cell) => {
      const [x, y] = placeIn(cell);
      return { x, y, text: `Region<br>${cell.region}`, showarrow: false, bgcolor: "#fdeee4" };
    });
}
