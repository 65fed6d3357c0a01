// A plane or a line through a state, and the regions on it. A place is [x, y] in the axes' own units, a
// polygon is its corners in order, and a viewport is {x: [low, high], y: [low, high]}.

const lengthOf = ([low, high]) => high - low;
const shareOf = (value, [low, high]) => (value - low) / (high - low);
const between = ([low, high], share) => low + share * (high - low);
const isInside = ([x, y], viewport) =>
  x >= viewport.x[0] && x <= viewport.x[1] && y >= viewport.y[0] && y <= viewport.y[1];
const rectangle = ({ x, y }) => [
  [x[0], y[0]],
  [x[1], y[0]],
  [x[1], y[1]],
  [x[0], y[1]],
];
const boundsOf = (places) => ({ x: extent(places.map(([x]) => x)), y: extent(places.map(([, y]) => y)) });
const centreOf = (places) => [0, 1].map((k) => sum(places.map((place) => place[k])) / places.length);
const sidesOf = (polygon) => polygon.map((corner, i) => [polygon.at(i - 1), corner]);

function areaShare(polygon, viewport) {
  const shares = polygon.map(([x, y]) => [shareOf(x, viewport.x), shareOf(y, viewport.y)]);
  return sum(sidesOf(shares).map(([[x, y], [nextX, nextY]]) => x * nextY - nextX * y)) / 2;
}

// Splits a convex polygon by the sign of `constant + perX * x + perY * y`.
function split(polygon, constant, perX, perY) {
  const values = polygon.map(([x, y]) => constant + perX * x + perY * y);
  if (values.every((value) => value <= 0)) return { below: polygon };
  if (values.every((value) => value >= 0)) return { above: polygon };
  const parts = { below: [], above: [], boundary: [] };
  polygon.forEach((corner, i) => {
    const [last, before] = [polygon.at(i - 1), values.at(i - 1)];
    if (before > 0 !== values[i] > 0) {
      const zero = last.map((from, k) => from + ((corner[k] - from) * before) / (before - values[i]));
      for (const part of Object.values(parts)) part.push(zero);
    }
    (values[i] > 0 ? parts.above : parts.below).push(corner);
  });
  return parts;
}

// The range of x that a convex polygon has at a height. It is empty where the polygon has none.
const widthAt = (polygon, y) => boundsOf(split(polygon, -y, 0, 1).boundary ?? []).x;

class Cut {
  // `slopes` is [inputs][axes]. With one axis, nothing depends on y.
  constructor(point, axes, slopes, output) {
    const through = saturated(point);
    const slice = slices[sliceAt(point)];
    Object.assign(this, { axes, slopes, output, root: slice?.root ?? -1 });
    this.origin = completed(through.map((value, i) => value - dot(slopes[i], this.placeOf(through))));
    this.directions = [0, 1].map((k) => {
      const direction = slopes.map((row) => row[k] ?? 0);
      return slice?.completion?.map((row) => dot(direction, row)) ?? direction;
    });
    this.planes = this.restricted(tree.planes, 0, 1);
    this.laws = this.restricted(tree.laws, output, outputs.length);
    const [x, y = [0, 1]] = axes.map((i) => [inputs[i].low, inputs[i].high]);
    this.whole = { x, y };
  }

  // Rewrites every `step`th row as three numbers: the constant, and the slopes along x and y.
  restricted(rows, first, step) {
    const stride = inputCount + 1;
    const result = new Float64Array((3 * rows.length) / stride / step);
    const directions = this.directions.map((direction) => [
      ...direction.map((d, i) => d / inputs[i].span),
      0,
    ]);
    [scaled(this.origin), ...directions].forEach((vector, k) => {
      for (let at = k, start = first * stride; at < result.length; at += 3, start += step * stride) {
        for (let i = 0; i < stride; i++) result[at] += rows[start + i] * vector[i];
      }
    });
    return result;
  }

  placeOf(point) {
    return [point[this.axes[0]], point[this.axes[1]] ?? 0];
  }

  pointAt([x, y]) {
    return this.origin.map((value, i) => value + x * this.directions[0][i] + y * this.directions[1][i]);
  }

  // Like `locate`, it ignores the domain's limits.
  regionAt(x, y) {
    const planes = this.planes;
    let link = this.root;
    while (link >= 0) {
      const value = planes[3 * link] + planes[3 * link + 1] * x + planes[3 * link + 2] * y;
      link = value > 0 ? tree.on[link] : tree.off[link];
    }
    return regionOf(link);
  }

  // The shown output. It is NaN where there is no region.
  valueAt(x, y, region = this.regionAt(x, y)) {
    if (region === NO_REGION) return NaN;
    const laws = this.laws;
    return squashed(
      outputs[this.output],
      laws[3 * region] + laws[3 * region + 1] * x + laws[3 * region + 2] * y,
    );
  }

  // The polygon of the domain within a viewport. It may have no corners.
  outline(viewport) {
    let polygon = rectangle(viewport);
    for (const { weights, low, high, slack } of limits) {
      const [constant, ...rates] = [this.origin, ...this.directions].map((vector) => dot(weights, vector));
      if (isFinite(low)) polygon = split(polygon, constant - low + slack, ...rates).above ?? [];
      if (isFinite(high)) polygon = split(polygon, constant - high - slack, ...rates).below ?? [];
    }
    return polygon;
  }

  // Cuts the outline down the tree, into each region's polygon and the boundaries between them. Parts that
  // are no wider or higher than the share `finest` of the viewport are left out.
  partition(viewport, finest = 0) {
    const outline = this.outline(viewport);
    const [cells, unexplored, boundaries] = [[], [], []];
    const isLarge = (polygon) =>
      polygon?.some(
        ([x, y]) =>
          Math.abs(x - polygon[0][0]) > finest * lengthOf(viewport.x) ||
          Math.abs(y - polygon[0][1]) > finest * lengthOf(viewport.y),
      );
    const waiting = outline.length ? [[this.root, outline]] : [];
    while (waiting.length) {
      const [link, polygon] = waiting.pop();
      if (link < -1) cells.push({ region: regionOf(link), polygon });
      if (link === -1) unexplored.push(polygon);
      if (link < 0) continue;
      const { below, above, boundary } = split(polygon, ...this.planes.subarray(3 * link, 3 * link + 3));
      if (boundary) boundaries.push(boundary);
      if (isLarge(below)) waiting.push([tree.off[link], below]);
      if (isLarge(above)) waiting.push([tree.on[link], above]);
    }
    return { outline, cells, unexplored, boundaries };
  }

  // The cells' sides that belong to an abrupt change, each with the change's rank and its own region.
  abruptSides(cells, viewport) {
    const aspect = lengthOf(viewport.x) / lengthOf(viewport.y);
    return cells
      .filter(({ region }) => abruptNeighbours.has(region))
      .flatMap(({ region, polygon }) =>
        sidesOf(polygon).flatMap((segment) => {
          const [[x, y], [nextX, nextY]] = segment;
          const step = 1e-4;
          const beyond = [
            (x + nextX) / 2 + step * (nextY - y) * aspect,
            (y + nextY) / 2 - (step * (nextX - x)) / aspect,
          ];
          const other = this.regionAt(...beyond);
          const rank = region < other && rankBetween(region, other);
          return rank ? [{ segment, rank, region }] : [];
        }),
      );
  }

  // The least and the greatest value of the output. A law is monotone, so both are at corners.
  valueRange(cells) {
    return extent(
      cells.flatMap(({ region, polygon }) => polygon.map(([x, y]) => this.valueAt(x, y, region))),
    );
  }

  // The inner boxes that the cut meets in their middle, as polygons.
  innerBoxes() {
    return sequence(graph.boxes.length / (2 * inputCount)).flatMap((box) => {
      const [low, high] = [2 * box, 2 * box + 1].map((end) => graph.boxes.subarray(end * inputCount));
      const corners = [this.placeOf(low), this.placeOf(high)];
      const isMet = this.pointAt(centreOf(corners)).every(
        (value, i) => Math.abs(value - clamp(value, low[i], high[i])) <= TOLERANCE * inputs[i].span,
      );
      return isMet ? [rectangle(boundsOf(corners))] : [];
    });
  }
}
