/* global formatTime, formatBytes, Timeline */

const byId = (id) => document.getElementById(id);
const { report, places, labels, rows, leftOut } = JSON.parse(byId("data").textContent);
byId("data").remove();
const timeline = new Timeline(document.querySelector("canvas"), byId("tip"), byId("view"), rows, labels);

/** Strings become text nodes, so a program's names are never read as markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  children.forEach((child) => made.append(child));
  return made;
}

const formatCount = (count) => (count === null ? "" : count.toLocaleString("en"));

function showTotals() {
  const saving = report.findings.reduce((sum, finding) => sum + finding.saving_nanoseconds, 0);
  const { kernels, transfers, runtime } = report.time;
  const card = (nanoseconds, words) => element("div", {}, element("b", {}, formatTime(nanoseconds)), words);
  byId("totals").append(
    card(report.span_nanoseconds, "from first to last offload"),
    card(kernels.nanoseconds, `in kernels (${formatCount(kernels.count)})`),
    card(transfers.nanoseconds, `in transfers (${formatCount(transfers.count)})`),
    card(runtime.nanoseconds, "in the runtime"),
    card(saving, "to save"),
  );
  byId("command").textContent = report.command.join(" ");
  document.title = `${report.command[0]}: Outboard profile`;
  byId("notes").textContent = [
    report.warning,
    leftOut && `The timeline leaves out the ${formatCount(leftOut)} shortest events. All figures count them.`,
  ].filter(Boolean).join(" ");
}

function showFinding(finding, { first: [start, length], excerpt }) {
  const onclick = () => {
    const span = Math.max(length * 8, 20000);
    timeline.show(start + length / 2 - span / 2, span);
    byId("timeline").scrollIntoView({ block: "nearest" });
  };
  const times = `${formatCount(finding.count)} ${finding.count === 1 ? "time" : "times"}`;
  const figures = `${times}, ${formatBytes(finding.bytes)}, ${formatTime(finding.saving_nanoseconds)} to save`;
  const words = element(
    "div",
    {},
    element("h3", {}, `${finding.pattern}: `, element("code", {}, finding.variable)),
    element("p", { className: "hint" }, `${finding.source} on device ${finding.device}: ${figures}`),
    element("p", {}, finding.fix),
    element("button", { onclick }, "Show in the timeline"),
  );
  const lines = (excerpt ? excerpt.lines : []).map((text, index) => {
    const number = excerpt.first + index;
    return element("span", { className: number === excerpt.marked ? "marked" : "" }, `${String(number).padStart(5)}  ${text}`);
  });
  return element("article", {}, words, element("pre", {}, ...lines));
}

/** Each column is its heading, its key in a record, and how to show a figure if it holds one. */
function showTable(table, records, columns) {
  const className = (format) => (format ? "" : "text");
  const body = element("tbody", {});
  const fill = () => {
    body.textContent = "";
    for (const record of records) {
      const cell = ([, key, format]) => element("td", { className: className(format) }, (format || String)(record[key]));
      body.append(element("tr", {}, ...columns.map(cell)));
    }
  };
  const headings = columns.map(([title, key, format]) => {
    const heading = element("th", { className: className(format), scope: "col" }, element("button", {}, title));
    heading.onclick = () => {
      const before = heading.getAttribute("aria-sort");
      const ascends = before ? before === "descending" : !format;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");
      const compare = format ? (a, b) => a - b : (a, b) => a.localeCompare(b, "en", { numeric: true });
      records.sort((a, b) => (ascends ? 1 : -1) * compare(a[key], b[key]));
      fill();
    };
    return heading;
  });
  fill();
  table.append(element("thead", {}, element("tr", {}, ...headings)), body);
}

showTotals();
report.findings.forEach((finding, index) => byId("findings").append(showFinding(finding, places[index])));
if (report.findings.length === 0) byId("findings").append("No waste was found.");
showTable(byId("kernels"), report.kernels.map((kernel) => ({ ...kernel, mean: kernel.nanoseconds / kernel.count })), [
  ["Kernel", "name"],
  ["Source", "source"],
  ["Device", "device", formatCount],
  ["Teams", "teams", formatCount],
  ["Threads", "threads", formatCount],
  ["Launches", "count", formatCount],
  ["Mean", "mean", formatTime],
  ["Time", "nanoseconds", formatTime],
]);
showTable(byId("variables"), report.variables, [
  ["Variable", "name"],
  ["To device", "bytes_to_device", formatBytes],
  ["From device", "bytes_from_device", formatBytes],
  ["On devices", "bytes_on_devices", formatBytes],
  ["Copies", "count", formatCount],
  ["Time", "nanoseconds", formatTime],
]);
byId("zoom-in").onclick = () => timeline.zoom(0.5);
byId("zoom-out").onclick = () => timeline.zoom(2);
byId("zoom-fit").onclick = () => timeline.fit();
