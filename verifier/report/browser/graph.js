// The neighbourhood graph. It draws the largest regions and the most abrupt edges in the viewport.

const graphView = {
  viewport: new Viewport(),
  caption() {
    const shown = `Showing ${counted(this.vertices.length, "region")} and ${counted(this.edges.length, "edge")}`;
    return (
      `${shown}${this.thinned ? ", the largest and most abrupt; zoom in for more" : ""}. A disc is a region's size, ` +
      `blue width is cosine distance, orange is a jump${trace ? ", and magenta width is crossings by the trace" : ""}.`
    );
  },

  draw(sharpness) {
    const viewport = this.viewport,
      { positions, pairs, distances, crossings, sizes } = graph;
    const shows = (region) => viewport.holds(positions[2 * region], positions[2 * region + 1]);
    const spot = (region) => viewport.toScreen(positions[2 * region], positions[2 * region + 1]);
    const segment = (edge) => [...spot(pairs[2 * edge]), ...spot(pairs[2 * edge + 1])];
    const room = (sharpness < 1 ? 2500 : 12000) / (tree.slices[0].free.length > 2 ? 4 : 1),
      crossed = [];
    Object.assign(this, { edges: [], vertices: [], thinned: false, segment });
    for (let edge = 0; edge < edgeCount; edge++) {
      if (!shows(pairs[2 * edge]) && !shows(pairs[2 * edge + 1])) continue;
      if (crossings[edge]) crossed.push(edge);
      if (this.edges.length < room) this.edges.push(edge);
      else this.thinned = true;
    }
    for (const region of graph.largest) {
      if (shows(region) && this.vertices.push(region) >= room / 2) break;
    }
    this.crossed = state.trace ? crossed.sort((a, b) => crossings[b] - crossings[a]).slice(0, room) : [];

    const crowding = Math.max(this.edges.length / 150, 1),
      widest = Math.max(7 * crowding ** -0.17, 2);
    const strokes = [];
    const addEdges = (edges, strengthOf, colour, faintest) => {
      const levels = Array.from({ length: 13 }, () => []);
      for (const edge of edges) levels[Math.round(12 * strengthOf(edge)) || 0].push(segment(edge));
      levels.forEach((segments, i) => {
        strokes.push([
          segments,
          colour,
          widest * (0.1 + 0.075 * i),
          faintest + (1 - faintest) * (i / 12) ** 0.7,
        ]);
      });
    };
    const largest = sizes[this.vertices[0]],
      longest = distances.find((distance) => distance >= 0);
    // Together, the discs cover a fixed share of the canvas at most.
    const total = this.vertices.reduce((sum, region) => sum + sizes[region], 0);
    const scale = Math.min(18, Math.sqrt((5000 * largest) / total)),
      few = this.vertices.length < 1000;
    const drawVertices = () => {
      for (const region of this.vertices) {
        const radius = scale * Math.sqrt(sizes[region] / largest || 0) + (few ? 2 : 0.6);
        disc(...spot(region), radius, colours.vertex, few ? colours.edge : undefined);
        if (this.vertices.length <= 60) write(region, spot(region)[0], spot(region)[1] - radius - 8);
      }
    };
    clipped(() => {
      if (!few) drawVertices();
      addEdges(
        this.crossed,
        (edge) => (0.7 * crossings[edge]) / crossings[this.crossed[0]],
        colours.trace,
        0.6,
      );
      const [kinks, jumps] = [false, true].map((jump) =>
        this.edges.filter((edge) => distances[edge] < 0 === jump),
      );
      addEdges(
        kinks,
        (edge) => distances[edge] / longest,
        colours.edge,
        Math.max(0.6 * crowding ** -0.25, 0.15),
      );
      addEdges(jumps, (edge) => -0.7 * distances[edge], colours.abrupt, 1);
      // Where two kinds of edge coincide, the thinner one lies on top.
      strokes.sort((a, b) => b[2] - a[2]).forEach((stroke) => strokeAll(...stroke));
      if (few) drawVertices();
    });
    const tags = new Map();
    for (const edge of state.abrupt ? this.edges : []) {
      const [x, y, toX, toY] = segment(edge),
        rank = graph.ranks[edge],
        middle = [(x + toX) / 2, (y + toY) / 2];
      if (rank && !tags.has(rank) && viewport.holds(...viewport.fromScreen(...middle)))
        tags.set(rank, middle);
    }
    drawTags(tags);
    drawAxes(viewport, ...graph.axes);
    this.spots = this.vertices.map(spot);
  },

  hover(x, y) {
    const vertex = nearest(this.spots, x, y, this.spots.length < 1000 ? 8 : 3);
    if (vertex >= 0) return regionText(this.vertices[vertex]);
    const edges = [...this.crossed, ...this.edges];
    const closest = edges.map((edge) => {
      const [fromX, fromY, toX, toY] = this.segment(edge),
        [dx, dy] = [toX - fromX, toY - fromY];
      const along = Math.min(Math.max(((x - fromX) * dx + (y - fromY) * dy) / (dx * dx + dy * dy), 0), 1);
      return [fromX + along * dx, fromY + along * dy];
    });
    const edge = edges[nearest(closest, x, y, 4)];
    if (edge === undefined) return "";
    const distance = graph.distances[edge],
      rank = graph.ranks[edge];
    return [
      `Regions ${graph.pairs[2 * edge]} and ${graph.pairs[2 * edge + 1]}`,
      distance < 0
        ? `An output jumps by ${short(-100 * distance, 3)}% of its range`
        : `Cosine distance ${short(distance, 3)}`,
      trace && `The trace crosses it ${counted(graph.crossings[edge], "time")}`,
      rank && `Part of abrupt change ${rank}: ${marks[rank - 1].text}`,
    ]
      .filter(Boolean)
      .join("\n");
  },
};
