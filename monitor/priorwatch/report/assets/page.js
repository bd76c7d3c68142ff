// Keeps the charts fitted to the window and its colours.

const plots = new Map();

// A chart inside a closed fold has no width, and is drawn when that opens.
function fit(box) {
  const plot = plots.get(box);
  if (!box.clientWidth) return;
  if (!plot) plots.set(box, draw(box));
  else if (plot.width !== box.clientWidth) plot.setSize({ width: box.clientWidth, height: plot.height });
}

const sizes = new ResizeObserver((changes) =>
  requestAnimationFrame(() => changes.forEach(({ target }) => fit(target))),
);

function drawAll() {
  sizes.disconnect();
  plots.forEach((plot) => plot.destroy());
  plots.clear();
  for (const box of document.querySelectorAll(".chart")) {
    fit(box);
    sizes.observe(box);
  }
}

drawAll();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);

// Paper cannot be unfolded, and has a width of its own.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((each) => (each.open = true));
  drawAll();
});
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
matchMedia("print").addEventListener("change", drawAll);
