// The base class of panes, whose items are rows or nodes. A subclass defines `light`, `reveal`, `pick` and `textOf`.

class Pane {
  constructor(name, about, page) {
    Object.assign(this, { name, page, current: -1, stops: [], stop: 0 });
    this.about = html("span", { class: "about" }, about);
    this.place = html("span");
    this.steps = html("span", { class: "steps", hidden: "" },
      button("\u2039", "Previous lit lines (p)", () => this.step(-1)),
      this.place,
      button("\u203a", "Next lit lines (n)", () => this.step(1)));
    const close = button("\u00d7", "Hide this pane", () => page.toggle(this));
    const title = html("div", { class: "title" }, html("h2", {}, name), this.about, this.steps, close);
    for (const each of title.querySelectorAll("button")) each.tabIndex = -1; // Tab goes from pane to pane.
    this.scroller = html("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": name });
    this.content = html("div", { class: "content" }, this.scroller);
    this.element = html("section", { class: "pane", id: `pane-${name}` }, title, this.content);
    this.scroller.addEventListener("focus", () => { page.active = this; });
    this.scroller.addEventListener("keydown", (event) => this.press(event));
  }

  // `stops` are the first items of each highlighted run. The user can jump from one to the next.
  setStops(stops) {
    Object.assign(this, { stops, stop: 0 });
    this.steps.hidden = stops.length < 2;
    this.place.textContent = `1/${stops.length}`;
  }

  step(by) {
    if (!this.stops.length) return;
    this.stop = (this.stop + by + this.stops.length) % this.stops.length;
    this.place.textContent = `${this.stop + 1}/${this.stops.length}`;
    this.reveal(this.stops[this.stop]);
  }

  go(to) {
    if (!this.length) return;
    this.pick(clamp(to, 0, this.length - 1));
    this.reveal(this.current, true);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    // In a pane that has no cursor yet, the first key goes to the highlighted lines.
    const move = (by) => this.go(this.current < 0 ? this.stops[this.stop] ?? 0 : this.current + by);
    const screen = Math.floor(this.scroller.clientHeight / ROW_HEIGHT) - 1;
    const action = {
      ArrowDown: () => move(1),
      ArrowUp: () => move(-1),
      PageDown: () => move(screen),
      PageUp: () => move(-screen),
      Enter: () => move(0),
      Home: () => this.go(0),
      End: () => this.go(Infinity),
      n: () => this.step(1),
      p: () => this.step(-1),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  // Selects the next item that holds the text, and tells whether there is one.
  find(text, by) {
    const { length } = this;
    for (let tried = 0, at = by < 0 ? Math.max(this.current, 0) : this.current; tried < length; tried++) {
      at = (at + by + length) % length;
      if (this.textOf(at).toLowerCase().includes(text.toLowerCase())) {
        this.go(at);
        return true;
      }
    }
    return false;
  }
}
