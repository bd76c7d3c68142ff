// Keeps the charts fitted to the window and its colours, and refreshes the live page.

const REFRESH_MS = 3000;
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

const isZoomed = ({ cursor, scales: { x }, data: [xs] }) =>
  cursor.drag.x && (x.min > xs[0] || x.max < xs.at(-1));

async function refresh(notice, since) {
  try {
    if (!document.hidden) {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
      if (!response.ok) throw new Error(response.statusText);
      const text = await response.text();
      const held = [...plots.values()].some(isZoomed) || String(getSelection());
      notice.textContent = "Paused. Double-click the zoomed chart, or clear the selection.";
      notice.hidden = !held;
      if (!held) show(text);
      since = Date.now();
    }
  } catch {
    notice.textContent = `The daemon is not answering. Last heard at ${VALUES.time(since / 1000)}.`;
    notice.hidden = false;
  }
  setTimeout(refresh, REFRESH_MS, notice, since);
}

let shown;
function show(text) {
  if (text === shown) return;
  shown = text;
  const page = new DOMParser().parseFromString(text, "text/html");
  const open = new Set([...document.querySelectorAll("details[open]")].map((each) => each.dataset.key));
  page.querySelectorAll("details").forEach((each) => (each.open = open.has(each.dataset.key)));
  page.querySelector("noscript").remove();
  const top = scrollY;
  document.title = page.title;
  document.querySelector("main").replaceWith(page.querySelector("main"));
  drawAll();
  scrollTo(0, top);
}

drawAll();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
const notice = document.getElementById("lost");
if (notice) setTimeout(refresh, REFRESH_MS, notice, Date.now());
