// Uses the profile's page as a reader would, and leaves what it saw as the document's only text.
const seen = {};
const text = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
const canvas = document.querySelector("canvas");
const point = (Type, name, more) => {
  const { left, top, width } = canvas.getBoundingClientRect();
  canvas.dispatchEvent(new Type(name, { clientX: left + 150 + (width - 150) / 2, clientY: top + 52, ...more }));
};
seen.findings = text("article h3");
seen.marked = text(".marked");
seen.command = text("#command")[0];
seen.injected = document.querySelectorAll("img").length;
seen.byBytes = text("#variables td:first-child");
document.querySelector("#variables th").click();
seen.byName = text("#variables td:first-child");
seen.whole = text("#view")[0];
point(WheelEvent, "wheel", { deltaY: -100 });
seen.zoomed = text("#view")[0];
document.querySelector("article button").click();
point(PointerEvent, "pointermove");
seen.tip = text("#tip")[0];
document.querySelector("#zoom-fit").click();
seen.fitted = text("#view")[0];
document.documentElement.textContent = JSON.stringify(seen).replace(/[<>&]/g, (c) => `\\u00${c.charCodeAt(0).toString(16)}`);
