// Starts the page, and draws it again after each change.

const views = [mapView, curveView, surfaceView, graphView, treeView];
let nextFrame = 0;
let isPrinting = false;

function draw() {
  nextFrame = 0;
  if (state.view.axisCount > state.axes.length) state.view = curveView;
  showSides();
  const size = isPrinting ? PRINTED_SIZE : { width: plot.clientWidth, height: plot.clientHeight };
  const drawn = drawFigure(size);
  for (const refresh of refreshers) refresh();
  return drawn.then(() => plot.setAttribute("aria-busy", nextFrame > 0));
}

// Asks for a drawing. Changes that come before the next frame share one.
function update() {
  plot.setAttribute("aria-busy", true);
  nextFrame ||= requestAnimationFrame(draw);
}

function resetView() {
  delete state.viewports[state.view.space];
  if (showsSurface()) state.camera = null;
  hideTip();
  update();
}

function summary() {
  const isThinned = trace && trace.lines.length < trace.rows;
  const drawnRows = isThinned ? `, of which ${trace.lines.length.toLocaleString("en")} are drawn` : "";
  return [
    `${counted(regionCount, "region")} and ${counted(edgeCount, "edge")}.`,
    trace && `The trace has ${counted(trace.rows, "row")}${drawnRows}.`,
    data.note,
    data.nonlinear && "The page does not apply the spec's non-linear or non-convex assumptions.",
  ]
    .filter(Boolean)
    .join(" ");
}

state.view = state.axes.length > 1 ? mapView : curveView;
byId("summary").textContent = summary();
views
  .filter(({ axisCount = 0 }) => slices.some(({ free }) => axisCount <= free.length))
  .forEach(addViewButton);
addLayerSwitch("boundaries", "Boundaries");
addLayerSwitch("abrupt", "Abrupt changes");
if (state.axes.length > 1) addLayerSwitch("boxes", "Inner boxes");
if (trace) addLayerSwitch("trace", "Trace");
addZoomButtons();
addChoices();
addStatePanel();
addMarks();
draw().then(listenToPlotly).then(listenToGestures);

new ResizeObserver(() => {
  if (!isPrinting && (plot.clientWidth !== plot.layout.width || plot.clientHeight !== plot.layout.height))
    update();
}).observe(plot);
addEventListener("beforeprint", () => {
  isPrinting = true;
  draw();
});
addEventListener("afterprint", () => {
  isPrinting = false;
  update();
});
