/* exported formatTime, formatBytes */
"use strict";

function formatTime(nanoseconds) {
  const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "\u00b5s"]].find(([least]) => nanoseconds >= least) || [1, "ns"];
  return `${Number((nanoseconds / size).toPrecision(3))} ${unit}`;
}

function formatBytes(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
