// Numbers as people read them, and elements whose text stays text.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (n) => compact.format(n);

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

// Rounded down, so that only all is 100%.
export const percent = (share) => `${Math.floor(share * 1000 + 1e-9) / 10}%`;

export function duration(seconds) {
  if (seconds === 0) return "0 s";
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? units.at(-1);
  const n = seconds / size;
  return `${Number(n.toFixed(n < 10 ? 1 : 0))} ${unit}`;
}

export const bytes = (n) => (n < 1e3 ? `${n} B` : n < 1e6 ? `${count(n / 1e3)} KB` : n < 1e9 ? `${count(n / 1e6)} MB` : `${count(n / 1e9)} GB`);

export function element(tag, className, ...children) {
  const e = document.createElement(tag);
  if (className) e.className = className;
  e.append(...children);
  return e;
}
