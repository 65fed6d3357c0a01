// The tree, with the root on top. Each bar is a branch, as wide as the number of regions in it.

const ROW_PIXELS = 22;
const LETTER_PIXELS = 7;
const NARROWEST_PIXELS = 3;
const ROWS_OF_CONTEXT = 3;

const leavesIn = (link) => (link >= 0 ? tree.leaves[link] : Number(link < -1));

// A branch is {link, range, parent, isOn}. Its range counts leaves from the left.
function branchesOf(parent) {
  const { link, range } = parent;
  const middle = range[0] + leavesIn(tree.off[link]);
  return [
    { link: tree.off[link], range: [range[0], middle], parent, isOn: false },
    { link: tree.on[link], range: [middle, range[1]], parent, isOn: true },
  ];
}

const ancestry = (branch) => (branch.parent ? [...ancestry(branch.parent), branch] : []);
const conditionOf = ({ parent, isOn }, most) => ruleText(parent.link, isOn, most);

// Lays out the branches in view, row by row. Of the rows that one branch fills, only the last are kept.
function barsIn(root, [left, right], size, rowCount) {
  const pixels = (range) => (lengthOf(range) * size.width) / (right - left);
  const rows = [];
  for (let branches = [root]; branches.length && rows.length < rowCount;) {
    const row = branches
      .map((branch) => ({ branch, range: branch.range.map((end) => clamp(end, left, right)) }))
      .filter(({ range }) => pixels(range) > 0.01);
    if (row.length === 1 && rows.length === ROWS_OF_CONTEXT && rows.at(-1).length === 1) rows.shift();
    rows.push(row);
    for (const bar of row) {
      Object.assign(bar, { pixels: pixels(bar.range), isLeaf: bar.branch.link < 0 });
      bar.isOpen = !bar.isLeaf && bar.pixels > NARROWEST_PIXELS && rows.length < rowCount;
    }
    branches = row.filter(({ isOpen }) => isOpen).flatMap(({ branch }) => branchesOf(branch));
  }
  return rows.flatMap((row, depth) => row.map((bar) => ({ ...bar, depth })));
}

// The fullest text that fits a bar.
function barLabel({ branch, depth, isLeaf, pixels }) {
  const name = isLeaf ? `region ${regionOf(branch.link)}` : "";
  const fits = (text) => text.length * LETTER_PIXELS < pixels;
  if (!branch.parent) return name || "all states";
  if (pixels < 4 * LETTER_PIXELS) return "";
  const above = ancestry(branch).length - 1;
  const prefix = isLeaf ? `${name}: ` : !depth && above ? `${counted(above, "more rule")}, and ` : "";
  const texts = [MOST_TERMS, 10, 6, 4, 3, 2, 1].map((most) => prefix + conditionOf(branch, most));
  return [...texts, name, name.replace("region ", "")].find(fits) ?? "";
}

function branchText(branch) {
  const [own, ...above] = ancestry(branch).reverse();
  return lines(
    branch.link < 0
      ? regionText(regionOf(branch.link), state.output)
      : counted(leavesIn(branch.link), "region"),
    own && `where ${conditionOf(own)}`,
    above.slice(0, 3).map((each) => `and ${conditionOf(each)}`),
    above.length > 3 && `and ${counted(above.length - 3, "more rule")}`,
  );
}

const treeView = {
  name: "Tree",
  space: "tree",
  onlyAcross: true,
  figure(size) {
    const link = slices[sliceAt(state.point)]?.root ?? -1;
    const rowCount = Math.floor(size.height / ROW_PIXELS);
    const whole = { x: [0, leavesIn(link) || 1], y: [0, rowCount] };
    const viewport = { x: (state.viewports.tree ?? whole).x, y: whole.y };
    const bars = barsIn({ link, range: [0, leavesIn(link)] }, viewport.x, size, rowCount);
    const outlineOf = ({ range, depth, pixels }) =>
      rectangle({ x: [range[0], between(range, Math.max(1 - 2 / pixels, 0.7))], y: [depth, depth + 0.92] });
    const kind = (isOfKind, colour, name) => filled(bars.filter(isOfKind).map(outlineOf), colour, name);
    const labelled = bars.map((bar) => ({ ...bar, label: barLabel(bar) })).filter(({ label }) => label);
    const places = labelled.map(({ range, depth }) => [between(range, 0.5), depth + 0.5]);
    const barAt = ([x, y]) =>
      bars.find(({ range, depth }) => depth === Math.floor(y) && range[0] <= x && x < range[1]);
    return {
      viewport,
      whole,
      base: {
        data: [
          {
            ...coordinates(places),
            text: labelled.map(({ label }) => escaped(label)),
            mode: "text",
            hoverinfo: "skip",
          },
        ],
        xaxis: axis("", viewport.x),
        yaxis: axis("", [rowCount, 0], { fixedrange: true }),
        margin: { l: 0, r: 0, t: 0, b: 0 },
        shapes: [
          kind(({ isOpen }) => isOpen, "#c0d6ec", "branch"),
          kind(({ isLeaf }) => isLeaf, "#9ccb8f", "region"),
          kind(({ isOpen, isLeaf }) => !isOpen && !isLeaf, "#b4bbc5", "more than fits"),
        ],
      },
      layers: {},
      caption: ["Each bar's rule is true of all regions below it. Click a bar to fill the view with it."],
      tip: (place) => (barAt(place) ? branchText(barAt(place).branch) : ""),
      viewportAt: (place) => barAt(place) && { ...viewport, x: barAt(place).branch.range },
    };
  },
};
