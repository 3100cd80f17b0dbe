// Measures and shortens text, and puts numbers into words.

const RULER = document.createElement("canvas").getContext("2d");
RULER.font = `12px ${getComputedStyle(document.documentElement).getPropertyValue("--mono")}`;

// The width of monospaced text, in units of one digit. Only ASCII is sure to take one for each character.
function widthOf(text) {
  return /^[ -~]*$/.test(text) ? text.length : RULER.measureText(text).width / RULER.measureText("0").width;
}

// Drops the middle, since the end of a name says the most: "encoder/layer3/matmul_backward".
function shortened(text, width) {
  if (widthOf(text) <= width) return text;
  // What a reader sees as one character, such as an emoji, may be several code points.
  const characters = Array.from(new Intl.Segmenter().segment(text), ({ segment }) => segment);
  const fitting = (all) => {
    let left = (width - 1) / 2;
    return all.filter((character) => (left -= widthOf(character)) >= 0);
  };
  return [...fitting(characters), "\u2026", ...fitting(characters.toReversed()).reverse()].join("");
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function listed(items, most) {
  const distinct = [...new Set(items)].filter(Boolean);
  return distinct.slice(0, most).join(", ") + (distinct.length > most ? ` and ${distinct.length - most} more` : "");
}

// An amount in the first of the units in which it is less than `factor`. `round` chooses its digits.
function quantity(amount, units, factor, round) {
  const isLarger = round(amount) >= factor && units.length > 1;
  return isLarger ? quantity(amount / factor, units.slice(1), factor, round) : `${round(amount)} ${units[0]}`;
}

function sizeText(bytes) {
  return quantity(bytes, ["B", "KiB", "MiB", "GiB", "TiB"], 1024, (x) => Number(x.toFixed(1)));
}

function timeText(seconds) {
  return quantity(Math.round(seconds * 1e9), ["ns", "\u00b5s", "ms", "s"], 1000, (x) => Number(x.toPrecision(3)));
}
