// The controls, and the pointer. Users' text goes into the page as text only.

const views = { Map: mapView, Surface: surfaceView, Graph: graphView, Tree: treeView };
const byId = (id) => document.getElementById(id),
  tip = byId("tip"),
  nav = document.querySelector("nav");
let view = mapView,
  frame = 0,
  settling = 0,
  grip = null;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function draw(rough = false) {
  const ratio = devicePixelRatio,
    { clientWidth, clientHeight } = canvas;
  Object.assign(canvas, { width: clientWidth * ratio, height: clientHeight * ratio });
  Object.assign(box, {
    width: Math.max(clientWidth - box.left - 96, 50),
    height: Math.max(clientHeight - 54, 50),
  });
  pen.scale(ratio, ratio);
  pen.font = "12px system-ui, sans-serif";
  view.draw(rough ? 0.5 : Math.min(Math.max(ratio, 1), 1.5));
  const projected =
    trace && state.trace && view !== graphView && view !== treeView && tree.slices[0].free.length > 2;
  byId("caption").textContent =
    view.caption() +
    (projected ? " The trace is projected onto the cut." : "") +
    (data.covariance && (view === mapView || view === surfaceView)
      ? " Inputs that assumptions tie to the axes move with them."
      : "");
}

// Draws roughly while things move, and in full once they rest.
function redraw() {
  tip.hidden = true;
  cancelAnimationFrame(frame);
  clearTimeout(settling);
  frame = requestAnimationFrame(() => {
    draw(true);
    settling = setTimeout(draw, 150);
  });
}

function choose(title, names, chosen, change) {
  if (names.length < 2) return;
  const list = add(add(byId("controls"), "label", { textContent: title }), "select");
  names.forEach((name, i) => add(list, "option", { textContent: name, selected: i === chosen }));
  list.onchange = () => (change(list.selectedIndex), rebuild());
}

function rebuild() {
  const { free } = tree.slices[state.slice],
    controls = byId("controls");
  state.axes = [...new Set([...state.axes.filter((i) => free.includes(i)), ...free])].slice(0, 2);
  mapView.viewport.zoomsUp = state.axes.length > 1;
  controls.replaceChildren();
  choose(
    "Output",
    outputs.map(({ label }) => label),
    state.output,
    (k) => (state.output = k),
  );
  choose(
    "Discrete inputs",
    tree.slices.map(({ name }) => name),
    state.slice,
    (k) => (state.slice = k),
  );
  state.axes.forEach((input, axis) => {
    choose(
      axis ? "Up" : "Across",
      free.map((i) => inputs[i].label),
      free.indexOf(input),
      (k) => {
        state.axes = state.axes.map((other, i) => (i === axis ? free[k] : other === free[k] ? input : other));
        mapView.viewport.reset();
      },
    );
  });
  for (const i of free.filter((i) => !state.axes.includes(i))) {
    const row = add(controls, "label"),
      text = add(row, "span"),
      { label, low, span } = inputs[i];
    const slider = add(row, "input", { type: "range", min: 0, max: 1, step: "any", value: state.point[i] });
    const tell = () => (text.textContent = `${label} = ${short(low + span * state.point[i])}`);
    slider.oninput = () => ((state.point[i] = +slider.value), tell(), updateCut(), redraw());
    tell();
  }
  tabs.forEach((tab) => tab.setAttribute("aria-pressed", views[tab.textContent] === view));
  markButtons.forEach((button, i) => button.setAttribute("aria-pressed", i + 1 === state.mark));
  updateCut();
  draw();
}

// Moves the cut through an abrupt change, and the map onto it. A second click lets go.
function showMark(rank) {
  const { point, output } = marks[rank - 1];
  const misses = tree.slices.map(({ completion }) =>
    Math.hypot(...completion.map((row, i) => dot(row, 0, point) - point[i])),
  );
  const slice = misses.reduce((best, miss, i) => (miss < misses[best] ? i : best), 0);
  Object.assign(state, { mark: state.mark === rank ? 0 : rank, point: [...point], output, slice });
  mapView.viewport.show(point[state.axes[0]], point[state.axes[1]] ?? 0.5, state.mark ? 0.4 : 1);
  view = mapView;
  rebuild();
}

const tabs = Object.keys(views)
  .filter((name) => name !== "Surface" || state.axes.length > 1)
  .map((name) => add(nav, "button", { textContent: name, onclick: () => ((view = views[name]), rebuild()) }));
const layers = {
  boundaries: "Boundaries",
  abrupt: "Abrupt changes",
  boxes: state.axes.length > 1 && "Inner boxes",
  trace: trace && "Trace",
};
for (const [key, title] of Object.entries(layers).filter(([, title]) => title)) {
  const row = add(nav, "label");
  add(row, "input", {
    type: "checkbox",
    checked: state[key],
    onchange: () => ((state[key] = !state[key]), draw()),
  });
  row.append(` ${title}`);
}
const markButtons = marks.map(({ text, crossings }, i) => {
  const button = add(add(byId("marks"), "li"), "button", {
    textContent: text,
    onclick: () => showMark(i + 1),
  });
  if (crossings) add(button, "b", { textContent: `The trace crosses it ${counted(crossings, "time")}.` });
  return button;
});
byId("heading").textContent = marks.length ? "Abrupt changes" : "No abrupt changes";
const drawnRows =
  trace && trace.lines.length < trace.rows
    ? `, of which ${trace.lines.length.toLocaleString("en")} are drawn`
    : "";
const traced = trace ? ` The trace has ${counted(trace.rows, "row")}${drawnRows}.` : "";
byId("summary").textContent =
  `${counted(regionCount, "region")} and ${counted(edgeCount, "edge")}.${traced} ${data.note}`;

canvas.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    view.viewport.zoom(
      Math.exp(event.deltaY * (event.deltaMode ? 0.06 : 0.002)),
      event.offsetX,
      event.offsetY,
    );
    redraw();
  },
  { passive: false },
);
canvas.ondblclick = () => (view.viewport.reset(), draw());
canvas.onpointerdown = (event) => {
  grip = event;
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointerup = canvas.onpointercancel = () => (grip = null);
canvas.onpointerleave = () => (tip.hidden = true);
canvas.onpointermove = (event) => {
  const { clientX, clientY } = event;
  if (grip) {
    view.viewport.drag(clientX - grip.clientX, clientY - grip.clientY);
    grip = event;
    return redraw();
  }
  tip.textContent = view.hover(event.offsetX, event.offsetY);
  tip.hidden = !tip.textContent;
  tip.style.left = `${Math.max(Math.min(clientX + 14, innerWidth - tip.offsetWidth - 8), 0)}px`;
  tip.style.top = `${clientY + 24 + tip.offsetHeight > innerHeight ? clientY - 14 - tip.offsetHeight : clientY + 16}px`;
};
rebuild();
new ResizeObserver(() => draw()).observe(canvas);
