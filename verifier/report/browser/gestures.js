// Zooming, moving and tips. Plotly drags and scrolls the flat views. It has no pinch, and it zooms a surface
// by moving the camera, which takes the axes out of view. So those gestures change the viewport here.

const ARROWS = { ArrowLeft: [0.3, 0.5], ArrowRight: [0.7, 0.5], ArrowDown: [0.5, 0.3], ArrowUp: [0.5, 0.7] };
const RADIANS_PER_PIXEL = 0.006;

const pressed = new Map(); // The last event of each pointer that is down.
let lastPointer = null;
let hasPinched = false;

const showsSurface = () => Boolean(figure.base.scene);

function showViewport(viewport) {
  const { x, y } = confined({ ...figure.viewport, ...viewport }, figure.whole);
  state.viewports[state.view.space] = state.view.onlyAcross ? { x } : { x, y };
  hideTip();
  update();
}

// Scales the viewport, and brings what is at `from` to `to`. Both are shares of its width and height.
function moveViewport(factor, from = [0.5, 0.5], to = from) {
  const viewport = { ...figure.viewport, ...state.viewports[state.view.space] };
  const [x, y] = ["x", "y"].map((name, k) => {
    const length = Math.max(factor * lengthOf(viewport[name]), DEEPEST_ZOOM * lengthOf(figure.whole[name]));
    const start = between(viewport[name], from[k]) - to[k] * length;
    return [start, start + length];
  });
  showViewport({ x, y });
}

function turnSurface(right, down) {
  const { turn, tilt } = state.camera;
  state.camera = {
    turn: turn - right * RADIANS_PER_PIXEL,
    tilt: clamp(tilt + down * RADIANS_PER_PIXEL, 0, 1.5),
    isTurned: true,
  };
  Plotly.relayout(plot, { "scene.camera": cameraOf(state.camera, innerSize(plot.layout)) });
}

// Where a pointer is in the viewport, as shares. For the surface it is an estimate of the place on the floor.
function sharesAt({ clientX, clientY }) {
  const { left, top, width, height } = (plot.querySelector(".nsewdrag") ?? plot).getBoundingClientRect();
  if (!showsSurface()) return [(clientX - left) / width, 1 - (clientY - top) / height];
  const scale = 0.6 * Math.min(width, height);
  const [right, away] = [(clientX - left - width / 2) / scale, (top + height / 2 - clientY) / scale];
  const [sine, cosine] = [Math.sin(state.camera.turn), Math.cos(state.camera.turn)];
  return [0.5 - right * sine - away * cosine, 0.5 + right * cosine - away * sine];
}

function pointerDown(event) {
  if (event.isPrimary) pressed.clear();
  pressed.set(event.pointerId, (lastPointer = event));
  hasPinched = pressed.size > 1;
  // Plotly draws nothing until the drag that the first finger began has ended.
  if (hasPinched) document.dispatchEvent(new MouseEvent("mouseup"));
}

function pointerMove(event) {
  lastPointer = event;
  if (!pressed.has(event.pointerId) || !(hasPinched || showsSurface())) return;
  plot.setPointerCapture(event.pointerId);
  const before = [...pressed.values()];
  const after = [...pressed.set(event.pointerId, event).values()];
  if (!hasPinched && event.buttons === 1 && !event.shiftKey) {
    return turnSurface(event.clientX - before[0].clientX, event.clientY - before[0].clientY);
  }
  const spread = ([a, b]) => (b && Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY)) || 1;
  moveViewport(spread(before) / spread(after), centreOf(before.map(sharesAt)), centreOf(after.map(sharesAt)));
}

// Takes events of a type before Plotly sees them, whenever `applies(event)`.
function intercept(type, applies, act = () => {}) {
  const listener = (event) => {
    if (!applies(event)) return;
    event.preventDefault();
    event.stopPropagation();
    act(event);
  };
  plot.addEventListener(type, listener, { capture: true, passive: false });
}

function listenToGestures() {
  plot.addEventListener("pointerdown", pointerDown);
  plot.addEventListener("pointermove", pointerMove);
  plot.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || hideTip());
  for (const type of ["pointerup", "pointercancel"])
    addEventListener(type, ({ pointerId }) => pressed.delete(pointerId));
  for (const type of ["pointerdown", "wheel", "scroll"]) addEventListener(type, hideTip, true);
  for (const type of ["touchstart", "touchmove"]) intercept(type, () => hasPinched);
  intercept("contextmenu", showsSurface);
  intercept("dblclick", showsSurface, resetView);
  intercept("wheel", showsSurface, (event) => {
    moveViewport(
      1.2 ** Math.sign(event.deltaY),
      sharesAt(event).map((share) => clamp(share, 0, 1)),
    );
  });
  intercept(
    "keydown",
    ({ key }) => key in ARROWS,
    ({ key }) => moveViewport(1, ARROWS[key], [0.5, 0.5]),
  );
}

function listenToPlotly() {
  plot.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.includes("axis.range"))) return;
    showViewport({ x: plot.layout.xaxis.range, y: plot.layout.yaxis.range });
  });
  plot.on("plotly_doubleclick", resetView);
  plot.on("plotly_hover", (event) => lastPointer && !pressed.size && showTip(event, lastPointer));
  plot.on("plotly_unhover", () => lastPointer?.pointerType === "touch" || hideTip());
  plot.on("plotly_click", (event) => {
    if (hasPinched || pressed.size) return;
    const viewport = figure.viewportAt?.(targetOf(event)[0]);
    if (viewport) showViewport(viewport);
    if (!viewport || lastPointer.pointerType === "touch") showTip(event, lastPointer);
  });
}
