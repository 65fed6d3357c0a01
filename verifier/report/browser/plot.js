// Hands the chosen view's figure to Plotly, and shows its tips.

const byId = (id) => document.getElementById(id);
const [plot, tip] = [byId("plot"), byId("tip")];
const PRINTED_SIZE = { width: 600, height: 430 }; // It fits A4 and Letter with margins of an inch.
const CONFIG = {
  displayModeBar: false,
  scrollZoom: "cartesian",
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
};

let figure = null;

// The room inside the axes, roughly.
const innerSize = ({ width, height }) => ({
  width: Math.max(width - 100, 100),
  height: Math.max(height - 60, 100),
});

function drawFigure({ width, height }) {
  figure = state.view.figure(innerSize({ width, height }));
  const layers = Object.entries(figure.layers).filter(([name, layer]) => layer && state.layers[name]);
  const gathered = (key) =>
    [...layers.map(([, layer]) => layer), figure.base].flatMap((part) => part[key] ?? []);
  const sentences = [figure, ...layers.map(([, layer]) => layer)].flatMap(({ caption }) => caption);
  byId("caption").textContent = sentences.filter(Boolean).join(" ");
  const { data: _, ...own } = figure.base;
  const shapes = gathered("shapes").filter(({ path }) => path);
  const traces = [...gathered("data"), ...shapes.filter(({ name }) => name).map(legendEntry)];
  const layout = {
    width,
    height,
    margin: { l: 50, r: 10, t: 10, b: 40 },
    dragmode: "pan",
    hovermode: "closest",
    hoverdistance: REACH,
    hoveranywhere: true,
    clickanywhere: true,
    font: { family: "system-ui, sans-serif", color: colours.ink },
    showlegend: true,
    legend: {
      orientation: "h",
      x: 0,
      y: 1,
      yanchor: "bottom",
      bgcolor: "rgba(0,0,0,0)",
      itemclick: false,
      itemdoubleclick: false,
    },
    ...own,
    shapes,
    annotations: gathered("annotations"),
  };
  return Plotly.react(
    plot,
    traces.map((each) => ({ showlegend: false, ...each })),
    layout,
    CONFIG,
  );
}

// The place and the dot, if any, of a Plotly event. A dot's `customdata` is its row or its region.
function targetOf({ points: [point], xvals, yvals }) {
  return [xvals ? [xvals[0], yvals[0]] : [point.x, point.y], point?.customdata];
}

function showTip(event, { clientX, clientY }) {
  const [place, dot] = targetOf(event);
  tip.textContent = place.every(Number.isFinite) ? figure.tip(place, dot) : "";
  tip.hidden = !tip.textContent;
  const fitsBelow = clientY + 24 + tip.offsetHeight < innerHeight;
  tip.style.left = `${clamp(clientX + 14, 4, document.documentElement.clientWidth - tip.offsetWidth - 4)}px`;
  tip.style.top = `${Math.max(fitsBelow ? clientY + 16 : clientY - 14 - tip.offsetHeight, 0)}px`;
}

const hideTip = () => (tip.hidden = true);
