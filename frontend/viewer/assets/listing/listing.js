// A pane of text. Only the visible rows are in the DOM, so its length costs almost nothing.

const SPARE_ROWS = 10; // drawn beyond each edge
const SHARES = { source: 1.4, memory: 0.7, llvm: 0.8, asm: 0.8 }; // of a column, where it is not 1

class Listing extends Pane {
  // `views` has the rows for each of its tabs.
  constructor(name, about, page, views, language) {
    super(name, about, page);
    Object.assign(this, { views, language, ruler: html("canvas", { class: "ruler", width: 1, height: 300 }) });
    const names = Object.keys(views);
    if (names.length > 1) this.addTabs(names, names[0]);
    this.setRows(views[names[0]]);
    this.weight = clamp(this.length + 3, 8, 24) * (SHARES[name] ?? 1); // A short one leaves room to the others.
    this.content.append(this.ruler);
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.scroller);
    this.scroller.addEventListener("click", ({ target }) => {
      const row = target.closest(".row");
      if (row) this.pick(Number(row.dataset.at));
    });
  }

  setRows(rows) {
    Object.assign(this, { rows: unfolded(rows), drawn: new Map() });
    this.length = this.rows.length;
    this.sheet = new Sheet(this.rows, this.language, this.page);
    this.scroller.replaceChildren(this.sheet.element);
  }

  // A sorted view is for what comes first in it, so it opens at the top.
  turnTo(view) {
    this.setRows(this.views[view]);
    this.scroller.scrollTo(0, 0);
    this.light();
    this.search();
  }

  textOf(at) {
    return `${this.rows[at].text} ${this.rows[at].note ?? ""}`;
  }

  isMatch(at) {
    const { text, note = "" } = this.rows[at];
    return [text, note].some((part) => this.page.search.finds(part)) || Boolean(this.sheet.unseenMatch(this.rows[at]));
  }

  search() {
    this.sheet.element.replaceChildren();
    this.drawn.clear();
    super.search();
  }

  // Also scrolls sideways, if the match would be out of view, or under the margin or a note.
  goToMatch(at) {
    super.goToMatch(at);
    const { scroller } = this;
    const box = (part) => this.drawn.get(at).querySelector(part)?.getBoundingClientRect();
    scroller.scrollLeft = 0;
    const match = box(".text mark");
    if (!match) return;
    const edge = scroller.getBoundingClientRect().left + scroller.clientWidth;
    const [left, right] = [box(".margin").right, Math.min(box(".note")?.left ?? edge, edge)];
    const { width } = RULER.measureText(this.page.search.box.value); // The match may have several marks.
    if (match.left + width > right) scroller.scrollLeft = match.left - left - Math.max(0, right - left - width) / 2;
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
    const last = this.current + (rows[this.current]?.span ?? 0);
    const isPickedCall = (row, at) => at >= this.current && at <= last && Boolean(row.within);
    this.lit = rows.map((row, at) => this.page.selection.lights(row) || isPickedCall(row, at));
    this.lit.forEach((isLit, at) => {
      if (!isLit) return;
      if (!this.lit[at - 1] || rows[at].entry !== undefined) stops.push(at + (rows[at].entry ?? 0));
      const y = Math.floor((at / rows.length) * ruler.height);
      if (y > inked) pen.fillRect(0, y, 1, 2);
      inked = y;
    });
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
        this.drawn.set(at, this.sheet.element.insertBefore(this.sheet.rowElement(at), this.drawn.get(at + 1) ?? null));
      }
      const { classList } = this.drawn.get(at);
      classList.toggle("lit", Boolean(this.lit?.[at]));
      classList.toggle("caller", this.page.selection.isInside(this.rows[at]));
      classList.toggle("current", at === this.current);
    }
    this.ruler.hidden = this.length * ROW_HEIGHT <= clientHeight;
    const middle = this.rows[Math.min(end - 1, Math.floor((scrollTop + clientHeight / 2) / ROW_HEIGHT))];
    if (middle?.heading) this.about.textContent = `${middle.heading.text}, ${middle.heading.note}`;
  }
}
