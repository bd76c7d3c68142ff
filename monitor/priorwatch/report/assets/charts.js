// Draws the charts that report/charts.py describes. Names are only ever set as text.
"use strict";

const HEIGHTS = { large: 320, usual: 250, small: 170 };
const DAY = 86400;
const NEAR = 16; // pixels

const digits = (most, notation) =>
  new Intl.NumberFormat("en-US", { maximumSignificantDigits: most, notation }).format;
const [rough, fine, compact] = [digits(3), digits(4), digits(5, "compact")];
const stamp = (seconds) => new Date(seconds * 1000).toISOString().replace("T", " ");
const VALUES = {
  share: (value) => `${rough(100 * value)}%`,
  number: fine,
  row: (value) => `Row ${Math.round(value).toLocaleString("en-US")}`,
  time: (value) => `${stamp(value).slice(0, 19)} UTC`,
};
const short = (value) => (Math.abs(value) >= 1000 ? compact(value) : digits(6)(value));
const TICKS = { share: VALUES.share, number: short, row: short };
// For each spacing of ticks: the usual label, then what is added as the year, month or day turns.
const TIME_TICKS = [
  [365 * DAY, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * DAY, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [DAY, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{HH}:{mm}:{ss}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [0.001, "{mm}:{ss}.{fff}", "\n{D} {MMM} {HH}h", null, null, null, null, null, 1],
];

const paint = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

function make(tag, className, ...content) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...content);
  return node;
}

const key = (style, text) => make("span", "", make("i", `key ${style}`), text);

// uPlot wants each x once, but a ROC curve rises straight up and events share their times.
function apart(xs) {
  const nudge = Math.max(Math.abs(xs.at(-1)), 1) * 1e-14;
  let last = -Infinity;
  return xs.map((x) => (last = Math.max(x, last + nudge)));
}

function stroke({ colour, shape, x }) {
  const dotted = shape === "dots" || shape === "linked" || x.length === 1;
  const paths = {
    step: uPlot.paths.stepped({ align: 1 }),
    bars: uPlot.paths.bars({ size: [0.7, 64] }),
    dots: () => null,
  };
  return {
    stroke: paint(colour),
    fill: shape === "bars" ? `${paint(colour)}66` : undefined,
    width: { bars: 0, dash: 1.25 }[shape] ?? (colour === "main" ? 2 : 1.5),
    dash: shape === "dash" ? [5, 4].map((length) => length * devicePixelRatio) : undefined,
    paths: paths[shape],
    points: { show: dotted, size: x.length > 30 ? 4 : 6.5, width: 0, fill: paint(colour) },
  };
}

function axis([label, unit], names) {
  const font = `12px ${getComputedStyle(document.body).fontFamily}`;
  const common = { font, labelFont: font, labelSize: 18, label: label || undefined };
  Object.assign(common, {
    stroke: paint("muted"),
    grid: { stroke: paint("rule"), width: 1, show: unit !== "name" },
    ticks: { show: false },
  });
  if (unit === "time") return { ...common, values: TIME_TICKS, space: 75, size: 42 };
  if (unit !== "name") return { ...common, values: (_, ticks) => ticks.map(TICKS[unit]) };
  // A name that several neighbours share stands once, in their middle.
  const each = names.length / new Set(names).size;
  const run = Number.isInteger(each) && names[0] === names[each - 1] ? each : 1;
  const widest = 7 * Math.max(...names.map((name) => name.length)) + 10;
  const splits = (plot) => {
    const skip = run * Math.ceil(widest / ((run * (plot.width - 70)) / names.length));
    return names.flatMap((_, at) => (at % skip ? [] : [at + (run - 1) / 2]));
  };
  return { ...common, splits, values: (_, ticks) => ticks.map((at) => names[Math.floor(at)]) };
}

function widthOfTicks(_, labels) {
  return 16 + 7 * Math.max(2, ...(labels ?? []).map((label) => label.length));
}

// Incidents are a strip above the plot. Only the large chart is also washed in their colour.
function shade(plot, { spans = [], size }) {
  const { ctx, bbox } = plot;
  const strip = 4 * devicePixelRatio;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, 0, bbox.width, bbox.top + bbox.height);
  ctx.clip();
  for (const tone of new Set(spans.map((span) => span.tone))) {
    // One path for each colour, so that incidents which overlap do not darken it.
    const [above, behind] = [new Path2D(), new Path2D()];
    for (const { x } of spans.filter((span) => span.tone === tone)) {
      const [from, to] = x.map((value) => plot.valToPos(value, "x", true));
      const width = Math.max(to - from, 2 * devicePixelRatio);
      above.rect(from, bbox.top - 2 * strip, width, strip);
      behind.rect(from, bbox.top - strip, width, bbox.height + strip);
    }
    ctx.fillStyle = `${paint(tone)}14`;
    if (size === "large") ctx.fill(behind);
    ctx.fillStyle = `${paint(tone)}99`;
    ctx.fill(above);
  }
  ctx.restore();
}

/** Which of a line's points the cursor at `x` stands for, or -1 if the line has none there. */
function pointAt(plot, line, x) {
  const gaps = line.x.map((each) => Math.abs(each - x));
  const nearest = gaps.indexOf(Math.min(...gaps));
  const inside = line.x[0] <= x && x <= line.x.at(-1);
  if (line.shape === "dash") return inside && new Set(line.y).size === 1 ? 0 : -1;
  if (line.shape === "step" && inside) return line.x.findLastIndex((each) => each <= x);
  const pixels = Math.abs(plot.valToPos(line.x[nearest], "x") - plot.valToPos(x, "x"));
  return pixels <= (inside || line.shape === "dots" ? NEAR : 1) ? nearest : -1;
}

function explain(plot, spec, tip) {
  const { left, idx } = plot.cursor;
  const [xs] = plot.data;
  const [first, last] = [xs[0], xs.at(-1)].map((end) => plot.valToPos(end, "x"));
  tip.hidden = left < 0 || idx == null || (!spec.names && (left < first - NEAR || left > last + NEAR));
  if (tip.hidden) return;
  const x = xs[idx];
  const format = VALUES[spec.y[1]];
  const lines = spec.series.flatMap((line) => {
    const at = pointAt(plot, line, x);
    if (at < 0 || line.y[at] === null) return [];
    const ends = line.band ? ` (${line.band.map((end) => format(end[at])).join(" to ")})` : "";
    return [key(`${line.colour} ${line.shape}`, `${line.label}: ${format(line.y[at])}${ends}`)];
  });
  const place = spec.names ? spec.names[Math.round(x)] : VALUES[spec.x[1]](x);
  tip.replaceChildren(make("b", "", place), ...lines);
  tip.hidden = !lines.length;
  const room = plot.over.clientWidth - tip.offsetWidth;
  tip.style.left = `${left + 14 < room ? left + 14 : Math.max(left - 14 - tip.offsetWidth, -40)}px`;
}

function legend({ series, spans = [], size }) {
  const kinds = new Map(spans.map(({ label, tone }) => [size === "large" ? label : "Incident", tone]));
  return make(
    "div",
    "legend",
    ...series.map(({ colour, shape, label }) => key(`${colour} ${shape}`, label)),
    ...[...kinds].map(([label, tone]) => key(`${tone} span`, label)),
  );
}

function yRange(plot, spec, least, most) {
  const [first, last] = plot.series[0].idxs;
  const zoomed = plot.cursor.drag.x && (first > 0 || last < plot.data[0].length - 1);
  if (spec.top && !zoomed) return [0, spec.top];
  const free = (spec.float || zoomed) && least < most;
  const [low, high] = free ? [least, most] : [Math.min(least, 0), Math.max(most, 0)];
  const ceiling = (spec.y[1] === "share" || spec.float) && high <= 1 ? 1 : Infinity;
  const margin = 0.08 * (high - low) || 1;
  return [low >= 0 ? Math.max(low - margin, 0) : low - margin, Math.min(high + margin, ceiling)];
}

/** Fills `box` with the chart that its `data-chart` describes, and returns the plot. */
function draw(box) {
  const spec = JSON.parse(box.dataset.chart);
  const [tables, series, bands] = [[], [{}], []];
  // The first series leads, so it is drawn last; bars go under everything.
  const under = (line) => (line.shape === "bars" ? 0 : line.shape === "dots" ? 2 : 1);
  for (const line of [...spec.series].reverse().sort((a, b) => under(a) - under(b))) {
    tables.push([apart(line.x), ...(line.band ?? []), line.y]);
    if (line.band) {
      bands.push({ series: [series.length + 1, series.length], fill: `${paint(line.colour)}30` });
      series.push(...line.band.map(() => ({ stroke: "transparent", points: { show: false } })));
    }
    series.push(stroke(line));
  }
  const small = spec.size === "small";
  const fixed = spec.names ? [-0.6, spec.names.length - 0.4] : spec.range;
  const tip = Object.assign(make("div", "tip"), { hidden: true, role: "status" });
  const options = {
    width: box.clientWidth,
    height: HEIGHTS[spec.size ?? "usual"],
    padding: [10, 18, 0, 0],
    series,
    bands,
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    scales: {
      x: { time: spec.x[1] === "time", ...(fixed && { range: fixed }) },
      y: { range: (plot, least, most) => yRange(plot, spec, least ?? 0, most ?? 1) },
    },
    axes: [{ size: 26, space: 60, ...axis(small ? ["", spec.x[1]] : spec.x, spec.names) }, { ...axis(spec.y), size: widthOfTicks, space: small ? 24 : 32 }],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: !fixed } },
    hooks: {
      drawAxes: [(plot) => shade(plot, spec)],
      setScale: [(plot) => box.classList.toggle("zoomed", isZoomedIn(plot))],
      setCursor: [(plot) => explain(plot, spec, tip)],
    },
  };
  box.replaceChildren();
  const plot = new uPlot(options, uPlot.join(tables), box);
  plot.over.append(tip);
  if (!small) box.prepend(legend(spec));
  addControls(box, plot);
  return plot;
}
