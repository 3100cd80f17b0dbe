// A pane of text. Only the visible rows are in the DOM, so its length costs almost nothing.

const ROW_HEIGHT = 18;
const SPARE_ROWS = 10; // drawn beyond each edge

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

class Listing extends Pane {
  constructor(name, about, page, rows, language) {
    super(name, about, page);
    Object.assign(this, { rows: unfolded(rows), language, drawn: new Map() });
    this.length = this.rows.length;
    const most = (measure) => this.rows.reduce((found, row) => Math.max(found, measure(row)), 0);
    const digits = most((row) => String(row.number ?? "").length);
    this.sheet = html("div", { class: "sheet" });
    this.sheet.style.height = `${this.length * ROW_HEIGHT}px`;
    this.sheet.style.width = `${digits + most((row) => row.text.length + (row.note?.length ?? -3)) + 8}ch`;
    this.sheet.style.setProperty("--margin", digits ? `calc(${digits}ch + 14px)` : "8px");
    // The bars start together, after the longest of their labels.
    const label = most((row) => (row.bar ? row.text.length : 0));
    this.sheet.style.setProperty("--label", `${label}ch`);
    if (label) this.sheet.style.minWidth = `max(100%, ${label + 1}ch + 122px)`;
    this.ruler = html("canvas", { class: "ruler", width: 1, height: 300 });
    this.scroller.append(this.sheet);
    this.content.append(this.ruler);
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.scroller);
    this.sheet.addEventListener("click", ({ target }) => {
      const row = target.closest(".row");
      if (row) this.pick(Number(row.dataset.at));
    });
  }

  // Its share of a column: a short listing leaves room to the others.
  get weight() {
    const shares = { source: 1.4, memory: 0.7, llvm: 0.8, asm: 0.8 };
    return clamp(this.length + 3, 8, 24) * (shares[this.name] ?? 1);
  }

  textOf(at) {
    return `${this.rows[at].text} ${this.rows[at].note ?? ""}`;
  }

  pick(at) {
    this.page.select(this, at, new Selection(this.rows, at));
  }

  light() {
    const { rows, ruler } = this;
    const pen = ruler.getContext("2d");
    pen.clearRect(0, 0, 1, ruler.height);
    pen.fillStyle = getComputedStyle(ruler).color;
    const stops = [];
    let inked = -1;
    this.lit = rows.map((row) => this.page.selection.lights(row));
    this.lit.forEach((isLit, at) => {
      if (!isLit) return;
      if (!this.lit[at - 1] || rows[at].entry !== undefined) stops.push(at + (rows[at].entry ?? 0));
      const y = Math.floor((at / rows.length) * ruler.height);
      if (y > inked) pen.fillRect(0, y, 1, 2);
      inked = y;
    });
    ruler.hidden = this.length * ROW_HEIGHT <= this.scroller.clientHeight;
    this.setStops(stops);
    this.draw();
  }

  // Scrolls to a row. Unless it has the cursor, highlighted rows after it come into view too, if they fit.
  reveal(at, isCursor = false) {
    const { scrollTop, clientHeight } = this.scroller;
    const top = at * ROW_HEIGHT;
    const fitting = Math.max(1, Math.floor(clientHeight / ROW_HEIGHT) - 2);
    const more = isCursor ? 0 : Math.max(0, this.lit.slice(at, at + fitting).lastIndexOf(true));
    const bottom = top + (1 + more) * ROW_HEIGHT;
    if (top < scrollTop || bottom > scrollTop + clientHeight) {
      const isNear = isCursor && top >= scrollTop - ROW_HEIGHT && top <= scrollTop + clientHeight;
      const centred = top - ROW_HEIGHT * Math.floor((clientHeight - (bottom - top)) / 2 / ROW_HEIGHT);
      this.scroller.scrollTop = isNear ? clamp(scrollTop, bottom - clientHeight, top) : centred;
    }
    this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = this.scroller;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(this.length, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS);
    for (const [at, element] of this.drawn) {
      if (at >= first && at < end) continue;
      element.remove();
      this.drawn.delete(at);
    }
    // Rows stay in order in the document, so that they can be copied.
    for (let at = end - 1; at >= first; at--) {
      if (!this.drawn.has(at)) {
        this.drawn.set(at, this.sheet.insertBefore(this.rowElement(at), this.drawn.get(at + 1) ?? null));
      }
      this.drawn.get(at).classList.toggle("lit", Boolean(this.lit?.[at]));
      this.drawn.get(at).classList.toggle("current", at === this.current);
    }
    const middle = this.rows[Math.min(end - 1, Math.floor((scrollTop + clientHeight / 2) / ROW_HEIGHT))];
    if (middle?.heading) this.about.textContent = `${middle.heading.text}, ${middle.heading.note}`;
  }

  rowElement(at) {
    const row = this.rows[at];
    const kinds = { heading: row.is_heading, code: row.heading, linked: row.marks?.length || row.span };
    const classes = ["row", groupClass(row), ...Object.keys(kinds).filter((kind) => kinds[kind])];
    const element = html("div", { class: classes.join(" "), "data-at": at },
      html("span", { class: "margin" }, String(row.number ?? "")),
      html("span", { class: "text" }, ...(row.is_heading ? [row.text] : this.textParts(row.text))));
    element.style.top = `${at * ROW_HEIGHT}px`;
    if (row.bar) {
      const bar = html("div");
      [bar.style.left, bar.style.width] = row.bar.map((fraction) => `${100 * fraction}%`);
      element.append(html("span", { class: "track" }, bar));
    }
    if (row.note) element.append(html("span", { class: "note" }, html("span", {}, row.note)));
    return element;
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
