/* exported Timeline */
/* global formatTime, formatBytes */

const GUTTER = 150;
const AXIS = 22;
const ROW = 20;
const NARROWEST_VIEW = 50;
const WASTED = 2 ** 31;

function decode(text, Type) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Type(bytes.buffer);
}

/** The first event of a row that ends after this time. */
function firstAfter(row, time) {
  let [low, high] = [0, row.starts.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (row.starts[middle] + row.lengths[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Draws at most one event for each pixel of each row, so its speed does not depend on their number. */
class Timeline {
  constructor(canvas, tip, caption, rows, labels) {
    Object.assign(this, { canvas, tip, caption, labels });
    this.rows = rows.map(({ track, depth, starts, lengths, bytes, labels: own }) => ({
      track,
      depth,
      starts: decode(starts, Float64Array),
      lengths: decode(lengths, Float32Array),
      bytes: decode(bytes, Float32Array),
      labels: decode(own, Uint32Array),
    }));
    // A device's track repeats the names of the steps that it runs.
    const routes = new Map(labels.filter(({ of }) => of.route).map(({ of }) => [of.name, of.route]));
    this.colours = labels.map(({ of }) => {
      if (!["transfer", "kernel", "device"].includes(of.category)) return "construct";
      return { to: "to", from: "from", between: "from", fill: "to" }[routes.get(of.name)] || "kernel";
    });
    const end = ({ starts, lengths }) => starts[starts.length - 1] + lengths[lengths.length - 1];
    this.first = this.rows.length && Math.min(...this.rows.map((row) => row.starts[0]));
    this.whole = Math.max(NARROWEST_VIEW, ...this.rows.map((row) => end(row) - this.first));
    this.listen();
    this.fit();
  }

  get width() {
    return Math.max(1, this.canvas.clientWidth - GUTTER);
  }

  timeAt(x) {
    return this.start + ((x - GUTTER) / this.width) * this.span;
  }

  show(start, span) {
    this.span = Math.min(this.whole, Math.max(NARROWEST_VIEW, span));
    this.start = Math.max(this.first, Math.min(start, this.first + this.whole - this.span));
    this.draw();
  }

  fit() {
    this.show(this.first, this.whole);
  }

  zoom(factor, fixed = this.start + this.span / 2) {
    const span = Math.max(NARROWEST_VIEW, this.span * factor);
    this.show(fixed - ((fixed - this.start) * span) / this.span, span);
  }

  move(pixels) {
    this.show(this.start + (pixels / this.width) * this.span, this.span);
  }

  listen() {
    const on = (name, handle) => this.canvas.addEventListener(name, handle, { passive: false });
    on("wheel", (event) => {
      // Over the tracks' names, the wheel scrolls as usual.
      if (event.offsetX < GUTTER) return;
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.move(event.deltaX);
      else this.zoom(1.3 ** Math.sign(event.deltaY), this.timeAt(event.offsetX));
    });
    on("pointerdown", (event) => this.canvas.setPointerCapture(event.pointerId));
    on("pointermove", (event) => (event.buttons ? this.move(-event.movementX) : this.describe(event)));
    on("pointerleave", () => (this.tip.hidden = true));
    on("keydown", (event) => {
      const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
      const pixels = { ArrowLeft: -100, ArrowRight: 100 }[event.key];
      if (factor && !event.ctrlKey && !event.metaKey) this.zoom(factor);
      if (pixels) this.move(pixels);
    });
    window.addEventListener("resize", () => this.draw());
  }

  describe({ offsetX, offsetY, clientX, clientY }) {
    const row = this.rows[Math.floor((offsetY - AXIS) / ROW)];
    const index = row && firstAfter(row, this.timeAt(offsetX - 1));
    this.tip.hidden = !(row && offsetX >= GUTTER && row.starts[index] <= this.timeAt(offsetX + 1));
    if (this.tip.hidden) return;
    const { title, of } = this.labels[row.labels[index] % WASTED];
    const figures = [formatTime(row.lengths[index]), row.bytes[index] && formatBytes(row.bytes[index])];
    const lines = [title, of.source, figures.filter(Boolean).join(", "), row.labels[index] >= WASTED && "Part of a finding"];
    this.tip.textContent = lines.filter(Boolean).join("\n");
    this.tip.style.left = `${Math.min(clientX + 12, window.innerWidth - this.tip.offsetWidth - 20)}px`;
    this.tip.style.top = `${clientY + 14}px`;
  }

  draw() {
    const { canvas } = this;
    const height = AXIS + ROW * this.rows.length + 4;
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * window.devicePixelRatio;
    canvas.height = height * window.devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(window.devicePixelRatio, window.devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    const style = getComputedStyle(canvas);
    const names = ["kernel", "to", "from", "construct", "wasted", "ink", "faint", "rule"];
    const palette = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    this.drawAxis(pen, palette, height);
    this.rows.forEach((row, index) => {
      const top = AXIS + index * ROW;
      if (index === 0 || row.track !== this.rows[index - 1].track) {
        pen.fillStyle = palette.rule;
        pen.fillRect(0, top, canvas.clientWidth, 1);
        pen.fillStyle = palette.ink;
        pen.fillText(row.track, 8, top + ROW / 2 + 1, GUTTER - 16);
      }
      this.drawRow(pen, palette, row, top + 2);
    });
    this.caption.textContent = `Showing ${formatTime(this.span)} of ${formatTime(this.whole)}, from ${formatTime(this.start - this.first)}`;
  }

  drawAxis(pen, palette, height) {
    const least = (this.span / this.width) * 110;
    const step = [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least);
    for (let offset = 0; offset < this.span; offset += step) {
      const x = GUTTER + Math.round((offset / this.span) * this.width);
      pen.fillStyle = palette.rule;
      pen.fillRect(x, 0, 1, height);
      pen.fillStyle = palette.faint;
      pen.fillText(`+${formatTime(offset)}`, x + 4, AXIS / 2);
    }
  }

  drawRow(pen, palette, row, top) {
    const scale = this.width / this.span;
    let index = firstAfter(row, this.start);
    while (row.starts[index] < this.start + this.span) {
      const left = Math.max(0, (row.starts[index] - this.start) * scale);
      const right = Math.min(this.width, (row.starts[index] + row.lengths[index] - this.start) * scale);
      const label = row.labels[index] % WASTED;
      pen.fillStyle = palette[row.labels[index] >= WASTED ? "wasted" : this.colours[label]];
      pen.fillRect(GUTTER + left, top, Math.max(1, right - left - 0.5), ROW - 3);
      const room = Math.floor((right - left - 8) / 7);
      if (room >= 3) {
        const { title } = this.labels[label];
        pen.fillStyle = "#fff";
        const text = title.length > room ? `${title.slice(0, room - 1)}\u2026` : title;
        pen.fillText(text, GUTTER + left + 4, top + ROW / 2 - 1, right - left - 8);
      }
      index = Math.max(index + 1, firstAfter(row, this.start + (Math.floor(right) + 1) / scale));
    }
  }
}
