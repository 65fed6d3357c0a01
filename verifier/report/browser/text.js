// Numbers, laws, rules and tips as plain text.

const MOST_TERMS = 16;
const MOST_LISTED = 40;

const short = (value, digits = 5) => String(+value.toPrecision(digits));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const lines = (...parts) => parts.flat().filter(Boolean).join("\n");
const abridged = (items, most) =>
  items.length > most ? [...items.slice(0, most), `and ${items.length - most} more`] : items;

// Rounds to a multiple of the largest power of ten that is at most `precision`.
function roundedTo(value, precision) {
  const step = 10 ** Math.floor(Math.log10(precision));
  return +(Math.round(value / step) * step).toPrecision(15);
}

const rounded = (input, value, share) => roundedTo(value, share * inputs[input].span);
const inputText = (i, point) => `${inputs[i].name} = ${rounded(i, point[i], 1e-9)}`;

// Writes `weights . inputs`. Of more than `most` terms, those that matter least become an ellipsis.
function termsText(weights, most = MOST_TERMS, digits = 5) {
  const used = sequence(inputCount).filter((i) => weights[i]);
  const influence = (i) => Math.abs(weights[i]) * inputs[i].span;
  const kept = used.toSorted((i, j) => influence(j) - influence(i)).slice(0, most);
  const terms = used
    .filter((i) => kept.includes(i))
    .map((i) => `${short(weights[i], digits)} `.replace(/^(-?)1 $/, "$1") + inputs[i].name);
  return [...terms, ...(used.length > most ? ["…"] : [])].join(" + ").replaceAll("+ -", "- ");
}

// Gives a rule's or a law's weights and constant in the spec's units.
function unscaled(row) {
  const weights = inputs.map(({ span }, i) => row[i] / span);
  const shifts = inputs.map(({ low }, i) => weights[i] * low);
  const constant = row[inputCount] - sum(shifts);
  const isRoundingError = Math.abs(constant) < 1e-7 * sum(shifts.map(Math.abs));
  return { weights, constant: isRoundingError ? 0 : constant };
}

function lawText(region, output) {
  const { weights, constant } = unscaled(lawOf(region, output));
  const parts = [termsText(weights), constant && short(constant)].filter(Boolean);
  const affine = parts.join(" + ").replace("+ -", "- ") || "0";
  return `${outputs[output].name} = ${outputs[output].form.replace("@", () => affine)}`;
}

// What is true on one side of a split, scaled so that the input that matters most has the weight 1.
function ruleText(link, isOn, most = MOST_TERMS) {
  const rule = ruleOf(link);
  const { weights, constant } = unscaled(rule);
  const unit = weights[leastBy(sequence(inputCount), (i) => -Math.abs(rule[i]))] || 1;
  const relation = (unit > 0 ? ["≤", ">"] : ["≥", "<"])[Number(isOn)];
  const terms = termsText(
    weights.map((weight) => weight / unit),
    most,
  );
  return `${terms} ${relation} ${short(-constant / unit)}`;
}

function assumptionText({ weights, low, high, strict }) {
  const terms = termsText(weights, MOST_TERMS, 12);
  const [above, below] = strict.map((isStrict) => (isStrict ? "<" : "<="));
  if (low === high) return `${terms} == ${high}`;
  if (low === -high && above === below) return `abs(${terms}) ${below} ${high}`;
  if (high === Infinity) return `${terms} ${above.replace("<", ">")} ${low}`;
  return `${low === -Infinity ? "" : `${low} ${above} `}${terms} ${below} ${high}`;
}

function breachText(limit, point) {
  if (limit.input === undefined) {
    const value = roundedTo(dot(limit.weights, point), limit.slack);
    return `It breaks ${assumptionText(limit)}, as ${termsText(limit.weights, MOST_TERMS, 12)} = ${value}.`;
  }
  const [low, high] = inputs[limit.input].stated ?? [limit.low, limit.high];
  return `${inputText(limit.input, point)} is outside its range, ${low} to ${high}.`;
}

// Tells what the policy does at a point, or why the page cannot tell.
function outcomeAt(given, most) {
  const point = saturated(given);
  const breaches = brokenLimits(point).map((limit) => breachText(limit, point));
  if (breaches.length) {
    const heading = data.narrowed ? "Outside the part of the domain on this page." : "Outside the domain.";
    return { text: lines(heading, abridged(breaches, most)), region: NO_REGION, isOutside: true };
  }
  const region = locate(point);
  return {
    text: region === NO_REGION ? "In the domain, but not explored." : outputsText(region, point),
    region,
  };
}

function outputsText(region, point) {
  const values = outputs.map(({ name, unit }, k) =>
    `${name} = ${short(outputAt(region, k, point))} ${unit}`.trim(),
  );
  return `The policy gives ${abridged(values, MOST_LISTED).join(", ")}`;
}

function regionText(region, shownOutput) {
  if (region === NO_REGION) return "";
  return lines(
    `Region ${region}: ${short(100 * graph.sizes[region], 3)}% ${graph.measure}`,
    (outputs.length * inputCount > MOST_TERMS ? [shownOutput] : sequence(outputs.length)).map((output) =>
      lawText(region, output),
    ),
    trace &&
      `Trace: ${counted(trace.visits[region], "row")} in it, ${counted(trace.passes[region], "step")} over it`,
  );
}

function placeText(cut, place) {
  const point = cut.pointAt(place);
  const moving = sequence(inputCount).filter((i) => cut.directions.some((direction) => direction[i]));
  const [axes, tied] = [cut.axes, moving.filter((i) => !cut.axes.includes(i))].map((some) =>
    abridged(
      some.map((i) => inputText(i, point)),
      MOST_LISTED,
    ).join(", "),
  );
  const { text, region } = outcomeAt(point, 3);
  return lines(axes, tied && `Moving along: ${tied}`, text, regionText(region, cut.output));
}

// A row is drawn at its values of the axes, so the tip lists the inputs in which it differs from the cut.
function rowText(cut, row) {
  const [point, region] = [tracePoint(row), trace.regions[row]];
  const onCut = cut.pointAt(cut.placeOf(point));
  const distance = (i) => Math.abs(point[i] - onCut[i]) / inputs[i].span;
  const differing = sequence(inputCount)
    .filter((i) => distance(i) > TOLERANCE)
    .sort((i, j) => distance(j) - distance(i))
    .map((i) => `${inputText(i, point)} (cut: ${rounded(i, onCut[i], 1e-9)})`);
  const reward = trace.reward?.[row];
  return lines(
    `Line ${trace.lines[row]} of the trace${isNaN(reward) ? "" : `, reward ${short(reward)}`}`,
    cut.axes.map((i) => inputText(i, point)).join(", "),
    differing.length && `Off the cut: ${abridged(differing, MOST_LISTED).join(", ")}`,
    region === NO_REGION ? outcomeAt(point, 3).text : outputsText(region, saturated(point)),
    regionText(region, cut.output),
  );
}

const markText = (rank) => `Abrupt change ${rank}: ${marks[rank - 1].text}`;
