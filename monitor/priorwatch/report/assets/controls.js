// Reading and zooming a chart without a mouse: by keys, and by touch.

const isZoomedIn = ({ cursor, scales: { x }, data: [xs] }) =>
  cursor.drag.x && (x.min > xs[0] || x.max < xs.at(-1));

function zoom(plot, from, to) {
  const [xs] = plot.data;
  const [min, max] = [Math.max(from, xs[0]), Math.min(to, xs.at(-1))];
  if (plot.cursor.drag.x && xs.filter((x) => min <= x && x <= max).length > 1) {
    plot.batch(() => plot.setScale("x", { min, max }));
  }
}

const zoomOut = (plot) => zoom(plot, -Infinity, Infinity);
const point = (plot, left) => plot.setCursor({ left, top: left < 0 ? left : 1 });

function pressed(plot, event) {
  const [xs] = plot.data;
  const { min, max } = plot.scales.x;
  const shown = xs.filter((x) => min <= x && x <= max);
  const pointed = plot.cursor.left >= 0 && plot.cursor.idx != null;
  const at = pointed ? Math.max(shown.indexOf(xs[plot.cursor.idx]), 0) : shown.length;
  const step = Math.ceil(shown.length / (event.shiftKey ? 10 : 100));
  const places = { ArrowLeft: at - step, ArrowRight: at + step, Home: 0, End: Infinity };
  const factor = { "+": 0.5, "=": 0.5, "-": 2, 0: Infinity }[event.key];
  const known = event.key in places || factor || event.key === "Escape";
  if (!known || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  const x = shown[Math.max(Math.min(places[event.key] ?? at, shown.length - 1), 0)];
  if (factor === Infinity || event.key === "Escape") zoomOut(plot);
  else if (factor) {
    const width = factor * (max - min);
    const from = Math.max(Math.min(x - width / 2, xs.at(-1) - width), xs[0]);
    zoom(plot, from, from + width);
  }
  point(plot, event.key === "Escape" ? -10 : Math.max(plot.valToPos(x, "x"), 0));
}

/** A tap reads the values, and a sideways drag zooms. An upward one still scrolls the page. */
function followTouches(plot) {
  let start;
  const place = (event) => event.clientX - plot.over.getBoundingClientRect().left;
  const mark = (from, to) => {
    const stretch = { left: Math.min(from, to), width: Math.abs(to - from) };
    if (plot.cursor.drag.x) plot.setSelect({ ...stretch, top: 0, height: plot.over.clientHeight }, false);
  };
  const on = (type, act) =>
    plot.over.addEventListener(type, (event) => event.pointerType === "touch" && act(place(event)));
  on("pointerdown", (left) => point(plot, (start = left)));
  on("pointermove", (left) => (plot.cursor.drag.x ? mark(start, left) : point(plot, left)));
  on("pointercancel", () => mark(0, 0));
  on("pointerup", (left) => {
    mark(0, 0);
    if (Math.abs(left - start) <= NEAR || !plot.cursor.drag.x) return;
    zoom(plot, ...[Math.min(start, left), Math.max(start, left)].map((end) => plot.posToVal(end, "x")));
    point(plot, -10);
  });
}

function addControls(box, plot) {
  // The box outlives its plot, so these replace the handlers of the plot before.
  box.onkeydown = (event) => pressed(plot, event);
  box.onblur = () => point(plot, -10);
  followTouches(plot);
  const zooms = plot.cursor.drag.x;
  const hint = make("div", "hint", make("span", "keys", `← → read${zooms ? ", + − zoom" : ""}`));
  const reset = Object.assign(make("button", "", "Zoom out"), { onclick: () => zoomOut(plot) });
  if (zooms) hint.append(make("span", "drag", "Drag to zoom"), reset);
  box.append(hint);
}
