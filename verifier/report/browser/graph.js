// The neighbourhood graph. It draws the largest regions and the most abrupt edges in view.

const WIDTH_CLASSES = 8;

const vertexPlace = (region) =>
  graph.axes.map(({ range }, k) => between(range, graph.positions[2 * region + k]));
const edgeSegment = (edge) => [vertexPlace(graph.pairs[2 * edge]), vertexPlace(graph.pairs[2 * edge + 1])];

function edgeText(edge) {
  const [distance, rank] = [graph.distances[edge], graph.ranks[edge]];
  return lines(
    `Regions ${graph.pairs[2 * edge]} and ${graph.pairs[2 * edge + 1]}`,
    distance < 0
      ? `An output jumps by ${short(-100 * distance, 3)}% of its range`
      : `Cosine distance ${short(distance, 3)}`,
    trace && `The trace crosses it ${counted(graph.crossings[edge], "time")}`,
    rank && markText(rank),
  );
}

// Picks what is in a viewport: the first vertices and edges in the data's order, an edge of each abrupt
// change, and the most crossed edges.
function graphPart(viewport, mostEdges) {
  const [x, y] = [viewport.x, viewport.y].map((ends, k) =>
    ends.map((end) => shareOf(end, graph.axes[k].range)),
  );
  const inView = new Uint8Array(regionCount).map((_, i) =>
    isInside([graph.positions[2 * i], graph.positions[2 * i + 1]], { x, y }),
  );
  const [edges, crossed, ranksSeen] = [[], [], new Set()];
  let edgesInView = 0;
  for (let edge = 0; edge < edgeCount; edge++) {
    if (!inView[graph.pairs[2 * edge]] && !inView[graph.pairs[2 * edge + 1]]) continue;
    const isFirstOfRank = graph.ranks[edge] && !ranksSeen.has(graph.ranks[edge]);
    if (edgesInView++ < mostEdges || isFirstOfRank) edges.push(edge);
    if (isFirstOfRank) ranksSeen.add(graph.ranks[edge]);
    if (graph.crossings[edge]) crossed.push(edge);
  }
  const vertices = graph.largest.filter((region) => inView[region]);
  return {
    vertices: [...vertices.subarray(0, MOST_DOTS)],
    edges,
    crossed: crossed.sort((a, b) => graph.crossings[b] - graph.crossings[a]).slice(0, mostEdges),
    isThinned: edgesInView > mostEdges || vertices.length > MOST_DOTS,
  };
}

// Draws edges with strengths from 0 to 1. The more there are, the thinner and paler the weak ones are.
function edgeShapes(edges, strengthOf, colour, name) {
  const crowding = Math.max(edges.length / 150, 1);
  const [widest, faintest] = [Math.max(5 * crowding ** -0.4, 2), Math.max(0.6 * crowding ** -0.25, 0.15)];
  const classes = sequence(WIDTH_CLASSES + 1, () => []);
  for (const edge of edges)
    classes[Math.round(WIDTH_CLASSES * clamp(strengthOf(edge) || 0, 0, 1))].push(edgeSegment(edge));
  const strongest = classes.findLast((segments) => segments.length);
  return classes.map((segments, i) =>
    strokes(segments, colour, between([0.1 * widest, widest], i / WIDTH_CLASSES), {
      opacity: between([faintest, 1], i / WIDTH_CLASSES),
      layer: "below",
      ...(segments === strongest && { name }),
    }),
  );
}

// Together, the discs cover a fixed share of the plot at most.
function discs(vertices, size) {
  const sizes = vertices.map((region) => graph.sizes[region]);
  const widest = Math.min(36, Math.sqrt((0.04 * size.width * size.height * sizes[0]) / sum(sizes)));
  const diameters = sizes.map((share) => 3 + (widest * Math.sqrt(share / sizes[0]) || 0));
  return {
    ...coordinates(vertices.map(vertexPlace)),
    ...inLegend("region"),
    customdata: vertices,
    hoverinfo: "none",
    mode: vertices.length > 60 ? "markers" : "markers+text",
    text: vertices,
    textposition: "top center",
    marker: {
      size: diameters,
      color: colours.vertex,
      opacity: 0.8,
      line: { color: colours.edge, width: 0.5 },
    },
  };
}

const graphView = {
  name: "Graph",
  space: "graph",
  figure(size) {
    const whole = { x: graph.axes[0].range, y: graph.axes[1].range };
    const viewport = state.viewports.graph ?? whole;
    const { vertices, edges, crossed, isThinned } = graphPart(
      viewport,
      slices[0].free.length > 2 ? 500 : 6000,
    );
    const { distances, crossings, ranks } = graph;
    const [kinks, jumps] = [false, true].map((isJump) =>
      edges.filter((edge) => distances[edge] < 0 === isJump),
    );
    const widestKink = distances.find((distance) => distance >= 0);
    const middles = edges
      .filter((edge) => ranks[edge])
      .map((edge) => [ranks[edge], centreOf(edgeSegment(edge))]);
    const tagged = new Map(middles.filter(([, place]) => isInside(place, viewport)).reverse());
    const [xaxis, yaxis] = graph.axes.map(({ label }, k) => axis(label, [viewport.x, viewport.y][k]));
    const shapes = [
      ...edgeShapes(kinks, (edge) => distances[edge] / widestKink, colours.edge, "cosine distance"),
      ...edgeShapes(jumps, (edge) => -distances[edge], colours.abrupt, "jump"),
    ];
    const pointable = [...(state.layers.trace ? crossed : []), ...edges].map((edge) => ({
      edge,
      segment: edgeSegment(edge),
    }));
    const traffic = (edge) => crossings[edge] / crossings[crossed[0]];
    return {
      viewport,
      whole,
      base: { data: [discs(vertices, size)], xaxis, yaxis, shapes },
      layers: {
        abrupt: tagged.size && { annotations: tags(tagged) },
        trace: crossed.length && {
          shapes: edgeShapes(crossed, traffic, colours.trace, "crossings by the trace"),
        },
      },
      caption: [
        `Showing ${counted(vertices.length, "region")} and ${counted(edges.length, "edge")}${isThinned ? ", the largest and most abrupt; zoom in for more" : ""}.`,
        "A disc grows with its region, and a line widens with what the legend names.",
      ],
      tip(place, region) {
        if (region !== undefined) return regionText(region, state.output);
        const found = pointedAt(pointable, place, viewport, size);
        return found ? edgeText(found.edge) : "";
      },
    };
  },
};
