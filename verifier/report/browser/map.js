// The regions from above, or the control curve where there is one axis.

const abruptRank = (a, b) =>
  (a >= 0 && b >= 0 && isAbrupt[a] && isAbrupt[b] && abruptRanks.get(pairKey(a, b))) || 0;

// Paints a window on the cut. Also gives the pixels where abrupt changes run, as [x, y, rank].
function paint(viewport, width, height) {
  const image = new ImageData(width, height),
    pixels = image.data,
    lines = new Uint16Array(width * height);
  const abrupt = [],
    scale = 1 / (cut.high - cut.low);
  let crossings = 0;
  function scan(x, y, dx, dy, pixelAt, fill) {
    let before = -1;
    walk(x, y, dx, dy, (region, from, to) => {
      if (before >= 0 && before !== region) {
        const pixel = pixelAt(from),
          rank = abruptRank(before, region);
        (lines[pixel]++, crossings++);
        if (rank) abrupt.push([pixel % width, Math.floor(pixel / width), rank]);
      }
      if ((before = region) >= 0) fill?.(region, from, to);
    });
  }
  for (let row = 0; row < height; row++) {
    const y = viewport.y + (1 - (row + 0.5) / height) * viewport.height;
    scan(
      viewport.x,
      y,
      viewport.width,
      0,
      (t) => row * width + Math.floor(t * width),
      (region, from, to) => {
        for (let column = Math.round(from * width); column < Math.round(to * width); column++) {
          const value = valueAt(region, viewport.x + ((column + 0.5) / width) * viewport.width, y);
          const colour = pick(outputRamp, (value - cut.low) * scale),
            i = 4 * (row * width + column);
          ((pixels[i] = colour[0]),
            (pixels[i + 1] = colour[1]),
            (pixels[i + 2] = colour[2]),
            (pixels[i + 3] = 255));
        }
      },
    );
  }
  for (let column = 0; column < width; column++) {
    const x = viewport.x + ((column + 0.5) / width) * viewport.width;
    scan(
      x,
      viewport.y + viewport.height,
      0,
      -viewport.height,
      (t) => Math.floor(t * height) * width + column,
    );
  }
  // The more boundaries there are, the paler each is, so that the colours always show.
  const kept = 1 - Math.min(0.3, (0.035 * width * height) / crossings) * state.boundaries;
  const shades = Array.from({ length: 4 }, (_, count) => kept ** count);
  for (let pixel = 0; pixel < lines.length; pixel++) {
    if (lines[pixel]) for (let c = 0; c < 3; c++) pixels[4 * pixel + c] *= shades[Math.min(lines[pixel], 3)];
  }
  const sheet = Object.assign(document.createElement("canvas"), { width, height });
  sheet.getContext("2d").putImageData(image, 0, 0);
  return { sheet, abrupt };
}

// The inner boxes that the cut meets in their middle, each as [left, bottom, right, top].
function boxesOnCut() {
  const [across, up] = state.axes,
    found = [],
    slack = 1e-6;
  const others = inputs.map((_, i) => i).filter((i) => !state.axes.includes(i));
  for (let start = 0; state.boxes && up !== undefined && start < graph.boxes.length; start += 2 * size) {
    const low = graph.boxes.subarray(start),
      high = graph.boxes.subarray(start + size);
    const at = pointAt((low[across] + high[across]) / 2, (low[up] + high[up]) / 2);
    if (others.every((i) => low[i] - slack <= at[i] && at[i] <= high[i] + slack)) {
      found.push([low[across], low[up], high[across], high[up]]);
    }
  }
  return found;
}

function outlineBoxes(toScreen) {
  const sides = boxesOnCut().flatMap(([left, bottom, right, top]) => {
    const corners = [
      toScreen(left, bottom),
      toScreen(right, bottom),
      toScreen(right, top),
      toScreen(left, top),
    ];
    return corners.map((corner, i) => [...corner, ...corners.at(i - 1)]);
  });
  strokeAll(sides, colours.edge, 1);
}

const mapView = {
  viewport: new Viewport(),
  caption: () =>
    `${state.axes.length > 1 ? "Colour" : "The curve"} is the output, grey lines part the regions, and orange ` +
    "lines are abrupt changes. " +
    "Scroll to zoom, drag to move, double-click to reset.",

  draw(sharpness) {
    const [across, up] = state.axes.map((i) => inputs[i]),
      viewport = this.viewport;
    if (!up) return this.drawCurve(across);
    const [width, height] = [box.width, box.height].map((length) => Math.ceil(length * sharpness));
    const { sheet, abrupt } = paint(viewport, width, height),
      tags = new Map();
    pen.drawImage(sheet, box.left, box.top, box.width, box.height);
    this.abrupt = state.abrupt ? abrupt : [];
    clipped(() => {
      outlineBoxes((x, y) => viewport.toScreen(x, y));
      const goals = marks.map(({ point }) => viewport.toScreen(...state.axes.map((i) => point[i])));
      for (const spot of this.abrupt) {
        [spot[0], spot[1]] = [box.left + (spot[0] + 0.5) / sharpness, box.top + (spot[1] + 0.5) / sharpness];
        const [x, y, rank] = spot,
          side = rank === state.mark ? 4 : rank <= 10 ? 2.5 : 1.5;
        pen.fillStyle = rank === state.mark ? "#b3150a" : colours.abrupt;
        pen.fillRect(x - side / 2, y - side / 2, side, side);
        if (nearest([tags.get(rank), spot], ...goals[rank - 1], Infinity) === 1) tags.set(rank, spot);
      }
      this.rows = drawTrace((row) => viewport.toScreen(...state.axes.map((i) => tracePoint(row)[i])));
    });
    drawTags(tags);
    drawAxes(viewport, across, up);
    drawScales();
  },

  drawCurve(across) {
    const viewport = this.viewport,
      span = 1.1 * (cut.high - cut.low),
      low = cut.low - span / 22;
    const toScreen = (x, value) => viewport.toScreen(x, (value - low) / span);
    const curve = [],
      walls = [],
      bottom = box.top + box.height;
    let before = -1;
    this.abrupt = [];
    walk(viewport.x, 0.5, viewport.width, 0, (region, from, to) => {
      const count = Math.ceil((to - from) * box.width) || 1,
        rank = state.abrupt && abruptRank(before, region);
      if ((before = region) < 0) return;
      const spots = Array.from({ length: count + 1 }, (_, i) => {
        const x = viewport.x + (from + ((to - from) * i) / count) * viewport.width;
        return toScreen(x, valueAt(region, x, 0));
      });
      for (let i = 0; i < count; i++) curve.push([...spots[i], ...spots[i + 1]]);
      walls.push([spots[0][0], box.top, spots[0][0], bottom]);
      if (rank) this.abrupt.push([...spots[0], rank]);
    });
    clipped(() => {
      if (state.boundaries) strokeAll(walls, colours.ink, 1, Math.min(0.25, 0.04 + 10 / walls.length));
      strokeAll(
        this.abrupt.map(([x]) => [x, box.top, x, bottom]),
        colours.abrupt,
        1.5,
      );
      strokeAll(curve, colours.edge, 2);
      this.rows = drawTrace((row) => {
        const region = trace.regions[row],
          point = tracePoint(row);
        return region < 0 ? null : toScreen(point[state.axes[0]], outputAt(region, state.output, point));
      });
    });
    drawTags(new Map(this.abrupt.map(([x, y, rank]) => [rank, [x, y]])));
    drawAxes(viewport, across, { label: outputs[state.output].label, low, span });
    drawScales(false);
  },

  hover(screenX, screenY) {
    const row = nearest(this.rows, screenX, screenY, 4),
      spot = nearest(this.abrupt, screenX, screenY, 4);
    if (row >= 0) return rowText(row);
    const [x, y] = this.viewport.fromScreen(screenX, screenY),
      region = regionAt(x, y);
    if (!this.viewport.holds(x, y)) return "";
    if (region < 0) return "Outside the domain, or not explored";
    const rank = this.abrupt[spot]?.[2];
    return (
      (rank ? `Abrupt change ${rank}: ${marks[rank - 1].text}\n\n` : "") + pointText(region, pointAt(x, y))
    );
  },
};
