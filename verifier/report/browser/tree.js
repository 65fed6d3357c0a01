// The tree, with the root on top. Each node is as wide as the number of regions below it.

const leavesBelow = (link) => (link >= 0 ? tree.leaves[link] : link < -1 ? 1 : 0);
const ruleText = (link) => `${affineText(tree.planes, link * (size + 1))} \u2264 0`;

const treeView = {
  viewport: new Viewport(false),
  caption: () =>
    "Each bar is a rule, as wide as the regions below it, with yes to the left and no to the right. " +
    "Green bars are regions, and grey ones hold more than fits. Scroll to zoom.",

  draw() {
    const viewport = this.viewport,
      total = leavesBelow(cut.root),
      waiting = [[cut.root, 0, 0, null]];
    const toScreen = (leaves) =>
      Math.min(Math.max(viewport.toScreen(leaves / total, 0)[0], box.left), box.left + box.width);
    this.bars = [];
    while (waiting.length) {
      const [link, first, depth, parent] = waiting.pop();
      const left = toScreen(first),
        width = toScreen(first + leavesBelow(link)) - left;
      if (!(width > 0)) continue;
      const bar = { link, left, width, depth, parent, folded: link >= 0 && width < 3 };
      this.bars.push(bar);
      if (link < 0 || bar.folded) continue;
      waiting.push(
        [tree.off[link], first, depth + 1, bar],
        [tree.on[link], first + leavesBelow(tree.off[link]), depth + 1, bar],
      );
    }
    this.step = Math.min(
      32,
      box.height / (1 + this.bars.reduce((most, { depth }) => Math.max(most, depth), 0)),
    );
    for (const { link, left, width, depth, folded } of this.bars) {
      const top = box.top + depth * this.step,
        gap = Math.min(1, width / 3);
      pen.fillStyle = link < 0 ? "#9ccb8f" : folded ? "#9aa3af" : depth % 2 ? "#c9dcef" : "#b3cde8";
      pen.fillRect(left, top, width - gap, Math.max(this.step - 1, 1));
      if (width < 50 || this.step < 12) continue;
      const text = link < 0 ? `region ${-2 - link}` : ruleText(link),
        fits = Math.floor(width / 7);
      write(
        text.length > fits ? `${text.slice(0, fits - 1)}\u2026` : text,
        left + width / 2,
        top + this.step / 2,
      );
    }
  },

  hover(x, y) {
    const depth = Math.floor((y - box.top) / this.step),
      path = [];
    const bar = this.bars.find((bar) => bar.depth === depth && x >= bar.left && x < bar.left + bar.width);
    if (!bar) return "";
    for (let at = bar; at.parent; at = at.parent) {
      path.unshift(
        ruleText(at.parent.link).replace("\u2264", tree.on[at.parent.link] === at.link ? ">" : "\u2264"),
      );
    }
    const above = path.length > 4 ? [`(${path.length - 4} rules above)`, ...path.slice(-4)] : path;
    const own =
      bar.link < 0
        ? regionText(-2 - bar.link)
        : `${ruleText(bar.link)} ?\n${counted(leavesBelow(bar.link), "region")} below`;
    return [own, ...(path.length ? ["\nWhere:", ...above] : [])].join("\n");
  },
};
