// Which panes are shown, the columns that they are in, and the dividers that resize them.

const PANE_HEIGHT = 230; // for each pane that the page opens with

// Dragging it moves weight between its two sides, which are panes or columns.
function divider(sides, isUpright, onDrag) {
  const line = html("div", { class: isUpright ? "divider upright" : "divider" });
  line.addEventListener("pointerdown", (start) => {
    start.preventDefault();
    line.setPointerCapture(start.pointerId);
    const [first, second] = sides.map(({ element }) => (isUpright ? element.offsetWidth : element.offsetHeight));
    const both = sides[0].weight + sides[1].weight;
    line.onpointermove = ({ clientX, clientY }) => {
      const moved = isUpright ? clientX - start.clientX : clientY - start.clientY;
      const share = clamp((first + moved) / (first + second), 0.1, 0.9);
      [sides[0].weight, sides[1].weight] = [both * share, both * (1 - share)];
      sides.forEach(applyWeight);
      onDrag();
    };
  });
  line.addEventListener("lostpointercapture", () => { line.onpointermove = null; });
  return line;
}

// Flex leaves a gap if the factors add up to less than 1.
function applyWeight({ element, weight }) {
  element.style.flexGrow = 1000 * weight;
}

function columnOf(panes, weight) {
  return { panes, weight, element: html("div", { class: "column" }) };
}

class Tiling {
  // `opening(columns, rows)` chooses the panes for a grid of that size, until the user does.
  constructor(panes, columnWidth, opening) {
    Object.assign(this, { panes, columnWidth, opening, shown: [], main: document.getElementById("panes") });
    for (const pane of panes) {
      pane.toggle = button(pane.name, "Show or hide. With Shift, show it alone, or bring the others back", (event) => {
        if (event.shiftKey) this.showAlone(pane);
        else this.toggle(pane);
      });
      document.getElementById("toggles").append(pane.toggle);
    }
    // A notebook may give the frame its size only later.
    new ResizeObserver(() => this.arrange()).observe(this.main);
  }

  toggle(pane) {
    this.choose(this.panes.filter((each) => this.shown.includes(each) !== (each === pane)));
    if (pane.isShown) this.scrollTo(pane);
  }

  // A column scrolls if its panes do not fit. `scrollIntoView` would scroll a notebook too.
  scrollTo({ element: { offsetTop, offsetHeight, parentElement: column } }) {
    column.scrollTop = clamp(column.scrollTop, offsetTop + offsetHeight - column.clientHeight, offsetTop);
  }

  showAlone(pane) {
    if (this.shown.length > 1) this.beforeAlone = this.shown;
    this.choose(this.shown.length === 1 && pane.isShown ? this.beforeAlone : [pane]);
  }

  choose(panes) {
    this.chosen = panes;
    this.arrange();
  }

  arrange() {
    const { clientWidth, clientHeight } = this.main;
    if (!clientWidth) return;
    const room = Math.max(clientWidth > 1.52 * this.columnWidth ? 2 : 1, Math.floor(clientWidth / this.columnWidth));
    const names = this.opening(room, clamp(Math.floor(clientHeight / PANE_HEIGHT), 2, 4));
    const shown = this.chosen ?? this.panes.filter((pane) => names.includes(pane.name));
    const isSame = shown.length === this.shown.length && shown.every((pane) => pane.isShown);
    if (isSame && room === this.room) return;
    for (const pane of this.shown) pane.leave();
    const scrolls = new Map(this.columns?.map((column) => [column, column.element.scrollTop]));
    // Once the user has set a size, panes stay in their columns, so that it keeps its meaning.
    if (!this.isDragged || room !== this.room) this.columns = this.deal(shown, room);
    Object.assign(this, { shown, room });
    const visible = (column) => column.panes.filter((pane) => shown.includes(pane));
    for (const column of this.columns) column.element.replaceChildren(...this.divided(visible(column), false));
    this.main.replaceChildren(...this.divided(this.columns.filter((column) => visible(column).length), true));
    for (const [column, top] of scrolls) column.element.scrollTop = top;
    for (const pane of this.panes) pane.toggle.setAttribute("aria-pressed", shown.includes(pane));
    for (const pane of shown) pane.enter();
  }

  // The graph has a column to itself. The others share the rest evenly, in order, and the hidden go with them.
  deal(shown, room) {
    const apart = this.panes.filter((pane) => room > 1 && pane instanceof GraphPane);
    const stacked = this.panes.filter((pane) => !apart.includes(pane));
    const visible = stacked.filter((pane) => shown.includes(pane));
    const count = clamp(visible.length, 1, room - (shown.length - visible.length));
    const starts = Array.from({ length: count }, (_, at) =>
      at && stacked.indexOf(visible[Math.ceil((at * visible.length) / count)]));
    return [
      ...starts.map((start, at) => columnOf(stacked.slice(start, starts[at + 1]), 3)),
      ...apart.map((pane) => columnOf([pane], 2.4)),
    ];
  }

  divided(parts, isUpright) {
    parts.forEach(applyWeight);
    const between = (at) => divider(parts.slice(at - 1, at + 1), isUpright, () => { this.isDragged = true; });
    return parts.flatMap(({ element }, at) => (at ? [between(at), element] : [element]));
  }
}
