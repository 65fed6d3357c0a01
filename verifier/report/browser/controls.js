// The controls. Each is made once, with a function that shows the state in it. Users' text enters as text only.

const refreshers = [];

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Makes a listener that changes the state, and then draws it.
const changing = (change) => () => {
  change();
  update();
};

const showsCut = () => state.view.space === "cut";

function addViewButton(view) {
  const button = add(byId("views"), "button", {
    name: view.name,
    textContent: view.name,
    onclick: changing(() => (state.view = view)),
  });
  refreshers.push(() => {
    button.setAttribute("aria-pressed", view === state.view);
    button.disabled = view.axisCount > state.axes.length;
  });
}

function addLayerSwitch(layer, title) {
  const label = add(byId("layers"), "label");
  const box = add(label, "input", { type: "checkbox", name: layer, checked: state.layers[layer] });
  box.onchange = changing(() => (state.layers[layer] = box.checked));
  label.append(` ${title}`);
  refreshers.push(() => (box.disabled = !figure.layers[layer]));
}

function addZoomButtons() {
  byId("zoom-in").onclick = () => moveViewport(0.5);
  byId("zoom-out").onclick = () => moveViewport(2);
  byId("reset").onclick = resetView;
  refreshers.push(() => {
    const names = state.view.onlyAcross ? ["x"] : ["x", "y"];
    const shares = names.map((name) => lengthOf(figure.viewport[name]) / lengthOf(figure.whole[name]));
    byId("zoom-in").disabled = shares.every((share) => share < 1.01 * DEEPEST_ZOOM);
    byId("zoom-out").disabled = shares.every((share) => share > 0.999);
    byId("reset").disabled = !state.viewports[state.view.space] && !(showsSurface() && state.camera.isTurned);
  });
}

// `options` is a list of [value, text], and `read()` gives {value, enabled, allowed}.
function addChoice(name, title, options, read, choose) {
  if (options.length < 2) return;
  const list = add(add(byId("choices"), "label", { textContent: title }), "select", { name });
  for (const [, text] of options) add(list, "option", { textContent: text });
  list.onchange = changing(() => choose(options[list.selectedIndex][0]));
  refreshers.push(() => {
    const { value, enabled, allowed } = read();
    list.selectedIndex = options.findIndex(([option]) => option === value);
    list.disabled = !enabled;
    options.forEach(([option], i) => (list.options[i].disabled = allowed?.includes(option) === false));
  });
}

function addChoices() {
  const labelled = (variables) => variables.map(({ label }, i) => [i, label]);
  addChoice(
    "output",
    "Output",
    labelled(outputs),
    () => ({ value: state.output, enabled: showsCut() }),
    (k) => (state.output = k),
  );
  const movable = labelled(inputs).filter(([i]) => slices.some(({ free }) => free.includes(i)));
  ["Across", "Up"].forEach((title, k) => {
    const read = () => ({ value: state.axes[k], enabled: k < state.view.axisCount, allowed: freeInputs() });
    // Choosing the other axis's input swaps the two.
    const choose = (input) =>
      setAxes(state.axes.map((other, j) => (j === k ? input : other === input ? state.axes[k] : other)));
    addChoice(title.toLowerCase(), title, movable, read, choose);
  });
  inputs.forEach(({ label, values }, i) => {
    const read = () => ({ value: state.point[i], enabled: state.view.space !== "graph" });
    addChoice(
      `input-${i}`,
      label,
      (values ?? []).map((value) => [value, value]),
      read,
      (value) => setInput(i, value),
    );
  });
}

// The axes that an input moves with, by name. There are none for an axis itself.
const leadersOf = (input, slopes) =>
  shownAxes().includes(input)
    ? []
    : shownAxes()
        .filter((_, k) => slopes[input][k])
        .map((i) => inputs[i].name);

// Adds an input's row, and gives the function that shows its value and its ties.
function addInputRow(input) {
  const { label, low, high, span } = inputs[input];
  const [parent, step] = [byId("inputs"), 10 ** Math.floor(Math.log10(span / 100))];
  add(parent, "label", { textContent: label, htmlFor: `value-${input}` });
  // A slider's steps count from its lower end, so its ends are rounded outwards.
  const [min, max] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)].map((steps) =>
    short(steps * step, 15),
  );
  const slider = add(parent, "input", {
    type: "range",
    id: `slider-${input}`,
    min,
    max,
    step: short(step),
    ariaLabel: label,
  });
  const field = add(parent, "input", { type: "number", id: `value-${input}`, step: "any" });
  const tie = add(parent, "label");
  const [box, role] = [add(tie, "input", { type: "checkbox", id: `tie-${input}` }), add(tie, "span")];
  slider.oninput = changing(() => setInput(input, clamp(slider.valueAsNumber, low, high)));
  field.onchange = changing(() => isFinite(field.valueAsNumber) && setInput(input, field.valueAsNumber));
  // Typing holds the input even if its value stays the same, which is no change to the browser.
  field.oninput = () => box.checked && box.click();
  box.onchange = changing(() => (box.checked ? state.held.delete(input) : state.held.add(input)));
  let shown = null;
  field.addEventListener("change", () => (shown = null));
  return (possible, actual) => {
    // What is being typed stays, unless the value itself has changed.
    if (shown !== state.point[input]) field.value = slider.value = short((shown = state.point[input]), 15);
    const isFree = freeInputs().includes(input);
    const [could, does] = [leadersOf(input, possible), leadersOf(input, actual)];
    slider.disabled = field.disabled = !isFree;
    Object.assign(box, {
      hidden: !could.length,
      checked: does.length > 0,
      disabled: !does.length && !state.held.has(input),
    });
    const otherRole =
      ["across", "up"][shownAxes().indexOf(input)] ?? (isFree ? "" : low === high ? "fixed" : "computed");
    role.textContent = could.length ? `with ${(does.length ? does : could).join(", ")}` : otherRole;
  };
}

function addStatePanel() {
  const rows = sequence(inputCount)
    .filter((i) => !inputs[i].values)
    .map(addInputRow);
  const allTies = byId("ties").control;
  allTies.onchange = changing(() => (state.held = new Set(allTies.checked ? [] : freeInputs())));
  refreshers.push(() => {
    const [possible, actual] = [slopesHolding(new Set()), slopesHolding(state.held)];
    for (const showRow of rows) showRow(possible, actual);
    const [could, does] = [possible, actual].map(
      (slopes) => freeInputs().filter((i) => leadersOf(i, slopes).length).length,
    );
    Object.assign(allTies, { checked: does === could, indeterminate: does > 0 && does < could });
    byId("ties").hidden = !could;
    byId("state").disabled = !showsCut();
    const { text, region, isOutside } = outcomeAt(state.point, MOST_LISTED);
    byId("status").textContent = region === NO_REGION ? text : `${text}.\nThe state is in region ${region}.`;
    byId("status").className = isOutside ? "outside" : "";
  });
}

function addMarks() {
  byId("heading").textContent = marks.length ? "Abrupt changes" : "No abrupt changes";
  marks.forEach(({ text, crossings }, i) => {
    const button = add(add(byId("marks"), "li"), "button", { textContent: text });
    if (crossings) add(button, "b", { textContent: `The trace crosses it ${counted(crossings, "time")}.` });
    button.onclick = changing(() => {
      if (state.mark?.rank === i + 1) return leaveMark();
      if (state.view !== curveView) state.view = mapView;
      goToMark(i + 1);
      plot.scrollIntoView({ block: "nearest" });
    });
    refreshers.push(() => button.setAttribute("aria-pressed", state.mark?.rank === i + 1));
  });
}

function showSides() {
  byId("sides").replaceChildren();
  for (const region of (showsCut() && state.mark?.regions) || []) {
    const side = add(byId("sides"), "div");
    add(side, "b", { textContent: `Region ${region}` });
    side.append(lawText(region, state.output));
  }
}
