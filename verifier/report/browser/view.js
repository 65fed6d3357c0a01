// The canvas, and what the views share: a window on the unit square, axes, the trace and tags.

const canvas = document.querySelector("canvas"),
  pen = canvas.getContext("2d");
const box = { left: 76, top: 10, width: 1, height: 1 };
const DEEPEST_ZOOM = 1e-5; // Beyond it, the float32 numbers in the page would show.

class Viewport {
  constructor(zoomsUp = true) {
    Object.assign(this, { zoomsUp, x: 0, y: 0, width: 1, height: 1 });
  }
  toScreen(x, y) {
    return [
      box.left + ((x - this.x) / this.width) * box.width,
      box.top + (1 - (y - this.y) / this.height) * box.height,
    ];
  }
  fromScreen(x, y) {
    return [
      this.x + ((x - box.left) / box.width) * this.width,
      this.y + (1 - (y - box.top) / box.height) * this.height,
    ];
  }
  holds(x, y) {
    return x >= this.x && x <= this.x + this.width && y >= this.y && y <= this.y + this.height;
  }
  drag(dx, dy) {
    this.x = Math.min(Math.max(this.x - (dx / box.width) * this.width, 0), 1 - this.width);
    this.y = Math.min(Math.max(this.y + (dy / box.height) * this.height, 0), 1 - this.height);
  }
  zoom(factor, screenX, screenY) {
    const [x, y] = this.fromScreen(screenX, screenY);
    const ratio = Math.min(Math.max(this.width * factor, DEEPEST_ZOOM), 1) / this.width;
    [this.x, this.width] = [x + (this.x - x) * ratio, this.width * ratio];
    if (this.zoomsUp) [this.y, this.height] = [y + (this.y - y) * ratio, this.height * ratio];
    this.drag(0, 0);
  }
  show(x, y, width) {
    const height = this.zoomsUp ? width : 1;
    Object.assign(this, { x: x - width / 2, y: y - height / 2, width, height });
    this.drag(0, 0);
  }
  reset() {
    this.show(0.5, 0.5, 1);
  }
}

function write(text, x, y, align = "center", turned = false) {
  pen.save();
  Object.assign(pen, { fillStyle: colours.ink, textAlign: align, textBaseline: "middle" });
  pen.translate(x, y);
  if (turned) pen.rotate(-Math.PI / 2);
  pen.fillText(text, 0, 0);
  pen.restore();
}

// Each segment is [x, y, x, y] on the screen.
function strokeAll(segments, colour, width, alpha = 1) {
  pen.beginPath();
  for (const [x, y, toX, toY] of segments) {
    pen.moveTo(x, y);
    pen.lineTo(toX, toY);
  }
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, globalAlpha: alpha });
  pen.stroke();
  pen.globalAlpha = 1;
}

function disc(x, y, radius, fill, stroke) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: fill, strokeStyle: stroke ?? fill, lineWidth: 1 });
  pen.fill();
  if (stroke) pen.stroke();
}

function clipped(draw) {
  pen.save();
  pen.beginPath();
  pen.rect(box.left, box.top, box.width, box.height);
  pen.clip();
  draw();
  pen.restore();
}

// Round values between two places of an axis, each as [place, text].
function ticks({ low, span }, from, length, most = 8) {
  const rough = (span * length) / most,
    power = 10 ** Math.floor(Math.log10(rough)),
    found = [];
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil((low + span * from) / step - 1e-9);
  for (let k = 0; k <= most && (first + k) * step <= low + span * (from + length) + 1e-9 * step; k++) {
    found.push([((first + k) * step - low) / span, short((first + k) * step, 12)]);
  }
  return found;
}

function drawAxes(viewport, across, up) {
  const bottom = box.top + box.height;
  Object.assign(pen, { strokeStyle: colours.ink, lineWidth: 1 });
  pen.strokeRect(box.left - 0.5, box.top - 0.5, box.width + 1, box.height + 1);
  if (!across.label) return;
  for (const [place, text] of ticks(across, viewport.x, viewport.width, Math.ceil(box.width / 90))) {
    const [x] = viewport.toScreen(place, 0);
    strokeAll([[x, bottom, x, bottom + 4]], colours.ink, 1);
    write(text, x, bottom + 14);
  }
  for (const [place, text] of ticks(up, viewport.y, viewport.height)) {
    const [, y] = viewport.toScreen(0, place);
    strokeAll([[box.left - 4, y, box.left, y]], colours.ink, 1);
    write(text, box.left - 7, y, "right");
  }
  write(across.label, box.left + box.width / 2, bottom + 32);
  write(up.label, 8, box.top + box.height / 2, "center", true);
}

function drawScale(ramp, label, low, high, slot, values) {
  const x = box.left + box.width + 14,
    height = box.height * 0.42,
    top = box.top + 8 + slot * box.height * 0.52;
  const yOf = (value) => top + height * (1 - (value - low) / (high - low || 1));
  if (values?.length <= 12) {
    values.forEach((value, i) => {
      const y = top + 22 * (values.length - 1 - i);
      pen.fillStyle = `rgb(${pick(ramp, (value - low) / (high - low))})`;
      pen.fillRect(x, y, 12, 20);
      write(short(value), x + 16, y + 10, "left");
    });
    return write(label, x + 70, top + 11 * values.length, "center", true);
  }
  for (let y = 0; y < height; y++) {
    pen.fillStyle = `rgb(${pick(ramp, 1 - y / height)})`;
    pen.fillRect(x, top + y, 12, 1.5);
  }
  const span = 1.01 * (high - low) || 1;
  for (const [, text] of ticks({ low: low - span / 200, span }, 0, 1, 5))
    write(text, x + 16, yOf(+text), "left");
  write(label, x + 70, top + height / 2, "center", true);
}

function drawScales(withOutput = true) {
  const output = outputs[state.output];
  if (withOutput) drawScale(outputRamp, output.label, cut.low, cut.high, 0, output.values);
  if (state.trace && rewards.length) drawScale(rewardRamp, "reward", rewards[0], rewards.at(-1), 1);
}

// Returns each row's place on the screen, for hovering. `place` gives null for a row that has none.
function drawTrace(place) {
  if (!trace || !state.trace) return [];
  const spots = Array.from(trace.lines, (_, row) => place(row)),
    steps = [];
  spots.forEach((spot, row) => {
    if (trace.follows[row] && spot && spots[row - 1]) steps.push([...spots[row - 1], ...spot]);
  });
  strokeAll(steps, colours.trace, 1, Math.min(0.8, 0.1 + 600 / spots.length));
  const [low, middle, high] = [rewards[0], rewards[rewards.length >> 1], rewards.at(-1)];
  spots.forEach((spot, row) => {
    const reward = trace.reward?.[row] ?? NaN,
      unusual = Math.abs(reward - middle) / (high - low) || 0;
    const colour = isNaN(reward) ? colours.trace : `rgb(${pick(rewardRamp, (reward - low) / (high - low))})`;
    const radius = (spots.length < 2000 ? 2.5 : 1.2) * (1 + unusual);
    if (spot) disc(...spot, radius, colour, unusual > 0.5 && spots.length < 2000 ? colours.ink : undefined);
  });
  return spots;
}

// The position of the nearest spot within reach, or -1.
function nearest(spots, x, y, reach) {
  let found = -1;
  spots.forEach((spot, i) => {
    const distance = spot ? Math.hypot(spot[0] - x, spot[1] - y) : Infinity;
    if (distance < reach) [found, reach] = [i, distance];
  });
  return found;
}

// `spots` maps ranks to places on the screen.
function drawTags(spots) {
  const taken = [];
  for (const [rank, [x, y]] of [...spots]
    .sort(([a], [b]) => a - b)
    .filter(([rank], i) => i < 10 || rank === state.mark)) {
    const around = Array.from({ length: 16 }, (_, i) => {
      const [turn, reach] = [((i - 1) * Math.PI) / 4, i < 8 ? 26 : 50];
      const inside = (value, low, length) => Math.min(Math.max(value, low + 11), low + length - 11);
      return [
        inside(x + reach * Math.cos(turn), box.left, box.width),
        inside(y + reach * Math.sin(turn), box.top, box.height),
      ];
    });
    const spot = around.find((spot) => nearest([[x, y], ...taken], ...spot, 21) < 0) ?? around[0];
    taken.push(spot);
    strokeAll([[x, y, ...spot]], colours.ink, 1);
    disc(...spot, 10, rank === state.mark ? "#ffd8bd" : "white", colours.abrupt);
    write(rank, ...spot);
  }
}
