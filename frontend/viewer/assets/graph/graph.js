// The pane that draws the data flow of one stage. A node is highlighted with its row of IR text.

const ZOOM_STEP = 1.25;
const STOP_DISTANCE = 300; // Highlighted nodes within this many pixels count as one stop.
const SPARE = 300; // pixels drawn beyond each edge

class GraphPane extends Pane {
  constructor(page, graphs, panes) {
    super("graph", "", page);
    Object.assign(this, { graphs, panes, zoom: 1, weight: 24, length: 0 });
    this.stage = ["optimized", "fused", "buffers"].find((stage) => stage in graphs);
    this.addTabs(Object.keys(graphs), this.stage);
    this.content.append(html("div", { class: "zoom" },
      button("\u2212", "Zoom out (-)", () => this.zoomBy(1 / ZOOM_STEP)),
      button("+", "Zoom in (+)", () => this.zoomBy(ZOOM_STEP))));
    this.listen();
  }

  listen() {
    const { scroller } = this;
    scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => {
      if (!this.picture || !scroller.offsetWidth) return;
      // The zoom follows the pane's width until the user chooses one.
      this.scale(this.isZoomed ? this.zoom : this.fittingZoom(), scroller.clientWidth / 2, 0);
    }).observe(this.content);
    let dragged = 0;
    scroller.addEventListener("pointerdown", () => { dragged = 0; });
    scroller.addEventListener("pointermove", ({ buttons, pointerType, movementX, movementY }) => {
      if (buttons !== 1 || pointerType !== "mouse") return;
      dragged += Math.abs(movementX) + Math.abs(movementY);
      scroller.scrollBy(-movementX, -movementY);
    });
    scroller.addEventListener("click", ({ target }) => {
      const node = target.closest(".node");
      if (!node || dragged > 4) return;
      this.pick(Number(node.dataset.at));
      if (node.classList.contains("far")) this.reveal(this.current);
    });
    scroller.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, top } = scroller.getBoundingClientRect();
      this.zoomBy(Math.exp(clamp(-event.deltaY / 100, -0.2, 0.2)), event.clientX - left, event.clientY - top);
    }, { passive: false });
    scroller.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
      const factor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP }[key];
      if (factor && !ctrlKey && !metaKey) this.zoomBy(factor);
    });
  }

  turnTo(stage) {
    Object.assign(this, { stage, picture: null, isZoomed: false });
    this.follow();
  }

  build() {
    const { scroller } = this;
    this.rows = this.panes[this.stage];
    this.picture = new Picture(this.graphs[this.stage], this.rows);
    this.boxes = this.picture.boxes;
    this.length = this.boxes.length;
    scroller.replaceChildren(this.picture.element);
    this.setZoom(this.fittingZoom());
    const top = this.boxes.reduce((best, box) => (box.top < best.top ? box : best), this.boxes[0]);
    if (top) scroller.scrollTo((top.left + top.width / 2) * this.zoom - scroller.clientWidth / 2, 0);
    this.search();
  }

  // As wide as the pane, but never so small that it cannot be read.
  fittingZoom() {
    return clamp((this.scroller.offsetWidth - 14) / this.picture.width, 0.75, 1);
  }

  draw() {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.scroller;
    const edges = [scrollLeft, scrollTop, scrollLeft + clientWidth, scrollTop + clientHeight];
    const view = edges.map((edge, at) => (edge + (at < 2 ? -SPARE : SPARE)) / this.zoom);
    this.picture?.draw(view, this.current, new Set(this.matches));
  }

  textOf(at) {
    return this.picture.textOf(at);
  }

  isMatch(at) {
    const { search } = this.page;
    return search.finds(this.textOf(at)) || Boolean(search.nameIn(this.rows[this.boxes[at].node.row]));
  }

  pick(at) {
    const { row } = this.boxes[at].node;
    this.page.select(this, at, row === undefined ? new Selection() : new Selection(this.rows, row));
  }

  light() {
    if (!this.picture) this.build();
    const stops = [];
    this.boxes.forEach((box, at) => {
      box.isLit = box.node.row !== undefined && this.page.selection.lights(this.rows[box.node.row]);
      const last = this.boxes[stops.at(-1)];
      const isApart = !last || Math.hypot(box.left - last.left, box.top - last.top) > STOP_DISTANCE;
      if (box.isLit && isApart) stops.push(at);
    });
    this.setStops(stops);
    this.draw();
  }

  // Scrolls to a node. Unless it has the cursor, highlighted nodes near it come into view too, if they fit.
  reveal(at, isCursor = false) {
    const { scroller, zoom } = this;
    const [width, height] = [scroller.clientWidth / zoom, scroller.clientHeight / zoom];
    const bounds = (box) => [box.left, box.top, box.left + box.width, box.top + (box.regions ? 60 : box.height)];
    let [left, top, right, bottom] = bounds(this.boxes[at]);
    for (const box of isCursor ? [] : this.boxes.slice(at).filter((each) => each.isLit)) {
      const [l, t, r, b] = bounds(box);
      const both = [Math.min(left, l), Math.min(top, t), Math.max(right, r), Math.max(bottom, b)];
      if (both[2] - both[0] < width && both[3] - both[1] < height) [left, top, right, bottom] = both;
    }
    const [x, y] = [scroller.scrollLeft / zoom, scroller.scrollTop / zoom];
    if (left < x || right > x + width) scroller.scrollLeft = Math.min(left, (left + right - width) / 2) * zoom;
    if (top < y || bottom > y + height) scroller.scrollTop = ((top + bottom - height) / 2) * zoom;
    this.draw();
  }

  setZoom(zoom) {
    this.zoom = zoom;
    fill(this.picture.element, { width: this.picture.width * zoom, height: this.picture.height * zoom }, []);
  }

  zoomBy(factor, x = this.scroller.clientWidth / 2, y = this.scroller.clientHeight / 2) {
    this.isZoomed = true;
    this.scale(clamp(this.zoom * factor, 0.15, 2.5), x, y);
  }

  // Zooms around the point (x, y) of the pane.
  scale(zoom, x, y) {
    const { scrollLeft, scrollTop, clientWidth } = this.scroller;
    const margin = Math.max(0, (clientWidth - this.picture.width * this.zoom) / 2);
    const change = zoom / this.zoom;
    this.setZoom(zoom);
    this.scroller.scrollTo((scrollLeft + x - margin) * change - x, (scrollTop + y) * change - y);
    this.draw();
  }
}
