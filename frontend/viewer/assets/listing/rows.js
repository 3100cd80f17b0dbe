// Draws the rows of a listing, which rows.py describes: a margin of figures, the text, and a note.

const ROW_HEIGHT = 18;

// Gives each line of a kernel's code a row, and returns all the rows.
function unfolded(rows) {
  return rows.flatMap((heading) => {
    if (heading.code === undefined) return [heading];
    const lines = heading.code.replaceAll("\t", "  ").split("\n");
    heading.note = counted(lines.length, "line");
    // Directives and constants come first, and the reader wants the instructions.
    heading.entry = 1 + lines.findIndex((line) => /^(define .*@"?kernel\d|_?kernel\d+:)/.test(line));
    return [heading, ...lines.map((text, at) => ({ text, heading, marks: heading.marks, number: at + 1 }))];
  });
}

// All the rows of a sheet have the columns that any of them needs.
class Sheet {
  constructor(rows, language, page) {
    Object.assign(this, { rows, language, page, element: html("div", { class: "sheet" }) });
    const most = (measure) => rows.reduce((found, row) => Math.max(found, measure(row)), 0);
    const has = (field) => rows.some((row) => row[field] !== undefined);
    Object.assign(this, { hasSeconds: has("seconds"), hasBytes: has("bytes"), hasBars: has("bar") });
    const digits = most((row) => String(row.number ?? "").length);
    const text = most((row) => widthOf(row.text) + (row.note ? widthOf(row.note) + 4 : 0));
    const { style } = this.element;
    style.height = `${rows.length * ROW_HEIGHT}px`;
    style.width = `${digits + 8 * this.hasSeconds + 12 * this.hasBytes + 12 * this.hasBars + text + 4}ch`;
    style.setProperty("--digits", digits ? `calc(${digits}ch + 4px)` : "0");
  }

  // The name of an op that the search has found in this row, though the row does not show it.
  unseenMatch(row) {
    const { search } = this.page;
    return row.heading || search.finds(row.text) ? undefined : search.nameIn(row);
  }

  rowElement(at) {
    const row = this.rows[at];
    const isLinked = row.marks?.length || row.span || row.within;
    const kinds = { heading: row.is_heading, code: row.heading, linked: isLinked, warning: row.is_warning };
    const classes = ["row", groupClass(row), ...Object.keys(kinds).filter((kind) => kinds[kind])];
    const text = html("span", { class: "text" }, ...(row.is_heading ? [row.text] : this.textParts(row.text)));
    const notes = [this.unseenMatch(row), row.note].filter(Boolean).map((note) => html("span", {}, note));
    for (const part of [text, ...notes]) this.page.search.mark(part);
    const element = html("div", { class: classes.join(" "), "data-at": at }, this.margin(row));
    if (this.hasBars && !row.is_heading) element.append(this.track(row.bar));
    element.append(text);
    if (notes.length) element.append(html("span", { class: "note" }, ...notes));
    element.style.top = `${at * ROW_HEIGHT}px`;
    return element;
  }

  margin(row) {
    const margin = html("span", { class: "margin" });
    if (this.hasSeconds) margin.append(this.time(row));
    const size = row.bytes === undefined ? "" : sizeText(row.bytes);
    if (this.hasBytes) margin.append(html("span", { class: "bytes" }, size));
    margin.append(html("span", { class: "line" }, String(row.number ?? "")));
    return margin;
  }

  // A bar shows its share of the profile. A heading has none, since its time is that of the rows under it.
  time({ seconds, is_heading: isHeading }) {
    if (seconds === undefined) return html("span", { class: "seconds" });
    const share = shareText(seconds, this.page.data);
    const cell = html("span", { class: "seconds", title: `${share} of the profile` }, timeText(seconds));
    if (!isHeading) cell.style.setProperty("--share", share);
    return cell;
  }

  track(fractions) {
    if (!fractions) return html("span", { class: "track" });
    const bar = html("div");
    [bar.style.left, bar.style.width] = fractions.map((fraction) => `${100 * fraction}%`);
    return html("span", { class: "track" }, bar);
  }

  // In IR, a line down the side of each region shows how far it goes.
  textParts(text) {
    const depth = this.language === "ir" ? Math.floor((text.search(/\S/) - 2) / 4) : 0;
    if (depth < 1) return coloured(text, this.language);
    const guides = Array.from({ length: depth }, (_, at) => [
      at ? "  " : "    ",
      html("span", { class: "indent" }, "  "),
    ]);
    return [...guides.flat(), ...coloured(text.slice(2 + 4 * depth), this.language)];
  }
}
