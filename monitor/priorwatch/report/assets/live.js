// Refreshes the live page in place, so that scrolling, focus and the pointer stay where they are.

const REFRESH_MS = 3000;

// What tells a node from its siblings, whatever its figures are now.
function identity(node) {
  if (!node.tagName) return node.nodeName;
  const title = node.matches("section, figure, .grid") && node.querySelector("h2:not(.headline), h3");
  const link = node.matches("tr") && node.querySelector("a");
  const name = node.dataset.key ?? (title || link)?.textContent ?? "";
  return `${node.tagName}.${node.classList[0]} ${name}`;
}

function redraw(box, fresh) {
  if (box.dataset.chart === fresh.dataset.chart) return;
  box.dataset.chart = fresh.dataset.chart;
  const old = plots.get(box);
  if (!old) return;
  const { left, top } = old.cursor;
  // An empty box would shorten the page for an instant, and so scroll it.
  box.style.minHeight = `${box.offsetHeight}px`;
  old.destroy();
  plots.delete(box);
  fit(box);
  // uPlot lays itself out in a microtask.
  queueMicrotask(() => {
    box.style.minHeight = "";
    if (left >= 0) plots.get(box)?.setCursor({ left, top });
  });
}

/** Makes `node` read as `fresh` does, keeping every node that both have. */
function morph(node, fresh) {
  if (!node.tagName) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.matches(".chart")) return redraw(node, fresh);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // What is unfolded, or hidden by a search, is the reader's choice.
    if (name === "open" || name === "hidden" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const spare = Map.groupBy(node.childNodes, identity);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(identity(child))?.shift(), child]);
  [...spare.values()].flat().forEach((child) => child.remove());
  let place = node.firstChild;
  for (const [own, child] of pairs) {
    if (own && own === place) place = place.nextSibling;
    else node.insertBefore(own ?? child, place);
    if (own) morph(own, child);
  }
}

function search() {
  const wanted = document.querySelector("input[type=search]")?.value.trim().toLowerCase() ?? "";
  const rows = [...document.querySelectorAll(".searched tbody tr")];
  for (const row of rows) {
    row.hidden = ![...row.cells].slice(0, 2).some((cell) => cell.textContent.toLowerCase().includes(wanted));
  }
  document.querySelector(".unmatched")?.toggleAttribute("hidden", rows.some((row) => !row.hidden));
}

let shown;
function show(text) {
  if (text === shown) return;
  shown = text;
  const page = new DOMParser().parseFromString(text, "text/html");
  const focus = document.activeElement;
  document.title = page.title;
  document.querySelector("noscript")?.remove();
  page.querySelector("noscript").remove();
  morph(document.querySelector("main"), page.querySelector("main"));
  // A node that had to move among its siblings has lost the focus.
  if (focus !== document.activeElement) focus.focus({ preventScroll: true });
  for (const [box, plot] of plots) {
    if (box.isConnected) continue;
    plot.destroy();
    plots.delete(box);
  }
  sizes.disconnect();
  for (const box of document.querySelectorAll(".chart")) {
    fit(box);
    sizes.observe(box);
  }
  search();
}

async function refresh(notice, since) {
  try {
    if (!document.hidden) {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
      // A model that is not found has a page too, and may yet come.
      if (!response.headers.get("Content-Type").startsWith("text/html") || response.status >= 500) {
        throw new Error(response.statusText);
      }
      const text = await response.text();
      const selected = !document.activeElement.matches("input") && String(getSelection());
      const held = [...plots.values()].some(isZoomedIn) || selected;
      notice.textContent = "Paused. Zoom out of the chart, or clear the selection.";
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

const notice = document.getElementById("lost");
if (notice) {
  addEventListener("input", search);
  setTimeout(refresh, REFRESH_MS, notice, Date.now());
}
