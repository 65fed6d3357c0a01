// The control surface above the map. It shows the part of the cut that the map shows.

const camera = {
  reset() {
    Object.assign(this, { turn: null, tilt: 0.45, scale: 1 });
  },
  // Looks from the corner where the surface is lowest, so that it hides little of itself.
  aim() {
    let [right, up] = [0, 0];
    for (let i = 0; i < 400; i++) {
      const [x, y] = [((i % 20) + 0.5) / 20, (Math.floor(i / 20) + 0.5) / 20];
      const height = valueAt(regionAt(x, y), x, y) - (cut.low + cut.high) / 2 || 0;
      [right, up] = [right + height * (x - 0.5), up + height * (y - 0.5)];
    }
    this.turn = Math.atan2(right < 0 ? -0.7 : 0.7, up < 0 ? -1 : 1);
  },
  drag(dx, dy) {
    [this.turn, this.tilt] = [this.turn + dx / 200, Math.min(Math.max(this.tilt + dy / 200, 0.05), 1.55)];
  },
  zoom(factor) {
    this.scale = Math.min(Math.max(this.scale / factor, 0.5), 8);
  },
  // From the unit cube to [x, y, depth]. Lines stay parallel, so the map can be drawn as the floor.
  project(x, y, z) {
    const [sine, cosine] = [Math.sin(this.turn), Math.cos(this.turn)];
    const right = (x - 0.5) * cosine - (y - 0.5) * sine,
      away = (x - 0.5) * sine + (y - 0.5) * cosine;
    const up = away * Math.sin(this.tilt) + 0.8 * (z - 0.5) * Math.cos(this.tilt);
    const scale = (this.scale * Math.min(box.width, box.height)) / 1.45;
    return [box.left + box.width / 2 + scale * right, box.top + box.height / 2 - scale * up, away];
  },
};
camera.reset();

const surfaceView = {
  viewport: camera,
  caption: () =>
    "The output above the regions, on the part that the map shows. Drag to turn, scroll to zoom.",
  heightOf: (value) => 0.4 + (0.6 * (value - cut.low)) / (cut.high - cut.low),

  draw(sharpness) {
    if (camera.turn === null) camera.aim();
    const part = mapView.viewport,
      count = sharpness < 1 ? 45 : 110;
    const project = (x, y, z) => camera.project((x - part.x) / part.width, (y - part.y) / part.height, z);
    const pixels = sharpness < 1 ? 250 : 600,
      [x, y] = camera.project(0, 1, 0);
    const [right, down] = [camera.project(1, 1, 0), camera.project(0, 0, 0)];
    pen.save();
    pen.transform(right[0] - x, right[1] - y, down[0] - x, down[1] - y, x, y);
    pen.drawImage(paint(part, pixels, pixels).sheet, 0, 0, 1, 1);
    pen.restore();
    if (part.width === 1) outlineBoxes((x, y) => project(x, y, 0).slice(0, 2));
    this.drawFrame(part, project);

    this.mesh = Array.from({ length: (count + 1) ** 2 }, (_, i) => {
      const x = part.x + ((i % (count + 1)) / count) * part.width;
      const y = part.y + (Math.floor(i / (count + 1)) / count) * part.height,
        region = regionAt(x, y);
      const value = valueAt(region, x, y);
      return region < 0 ? null : Object.assign(project(x, y, this.heightOf(value)), { x, y, region, value });
    });
    const tiles = this.mesh
      .map((_, i) => [0, 1, count + 2, count + 1].map((step) => this.mesh[i + step]))
      .filter((corners, i) => i % (count + 1) < count && corners.every(Boolean));
    pen.lineWidth = 0.7;
    for (const corners of tiles.sort((a, b) => b[0][2] - a[0][2])) {
      // A discrete output takes no values in between.
      if (outputs[state.output].values && corners.some(({ value }) => value !== corners[0].value)) continue;
      const shares = corners.map(({ value }) => (value - cut.low) / (cut.high - cut.low));
      const light = 0.72 + 0.28 / Math.hypot(1, 0.4 * count * (Math.max(...shares) - Math.min(...shares)));
      const colour = pick(outputRamp, shares.reduce((a, b) => a + b) / 4).map((c) => Math.round(c * light));
      pen.fillStyle = pen.strokeStyle = `rgb(${colour})`;
      pen.beginPath();
      corners.forEach(([x, y]) => pen.lineTo(x, y));
      pen.closePath();
      pen.fill();
      pen.stroke();
    }
    this.rows = drawTrace((row) => {
      const region = trace.regions[row],
        point = tracePoint(row),
        [x, y] = state.axes.map((i) => point[i]);
      if (region < 0 || !part.holds(x, y)) return null;
      return project(x, y, this.heightOf(outputAt(region, state.output, point))).slice(0, 2);
    });
    drawScales();
  },

  // Ticks go along the two nearest sides of the floor, and up from its leftmost corner.
  drawFrame(part, project) {
    const [near, side] = [Math.cos(camera.turn), Math.sin(camera.turn)].map((away) => (away > 0 ? -1 : 1));
    const [across, up] = state.axes.map((i) => inputs[i]),
      flat = (x, y, z = 0) => camera.project(x, y, z).slice(0, 2);
    for (const [place, text] of ticks(across, part.x, part.width, 6)) {
      write(text, ...flat((place - part.x) / part.width, 0.5 + 0.57 * near));
    }
    for (const [place, text] of ticks(up, part.y, part.height, 6)) {
      write(text, ...flat(0.5 + 0.57 * side, (place - part.y) / part.height));
    }
    write(across.label, ...flat(0.5, 0.5 + 0.72 * near));
    write(up.label, ...flat(0.5 + 0.72 * side, 0.5));
    const corners = [
      [0, 0],
      [1, 0],
      [1, 1],
      [0, 1],
    ];
    strokeAll(
      corners.map((corner, i) => [...flat(...corner), ...flat(...corners.at(i - 1))]),
      colours.ink,
      1,
    );
    strokeAll(
      corners.map((corner) => [...flat(...corner), ...flat(...corner, 1)]),
      colours.ink,
      1,
      0.3,
    );
    const [left] = corners.sort((a, b) => flat(...a)[0] - flat(...b)[0]),
      span = cut.high - cut.low;
    for (const [place, text] of ticks({ low: cut.low - span / 200, span: 1.01 * span }, 0, 1, 5)) {
      const [x, y] = flat(...left, this.heightOf(cut.low + (1.01 * place - 0.005) * span));
      write(`${text} -`, x, y, "right");
    }
  },

  hover(x, y) {
    const row = nearest(this.rows, x, y, 4),
      spot = this.mesh[nearest(this.mesh, x, y, 12)];
    return row >= 0 ? rowText(row) : spot ? pointText(spot.region, pointAt(spot.x, spot.y)) : "";
  },
};
