// The base class of panes, whose items are rows or nodes.
//
// A subclass has a `length` and a `weight`, and defines `light`, `draw`, `reveal`, `pick` and `isMatch`.

class Pane {
  constructor(name, about, page) {
    Object.assign(this, { name, page, current: -1, stops: [], stop: 0, matches: [], scrolled: [0, 0] });
    this.tabs = html("span", { class: "tabs" });
    this.about = html("span", { class: "about" }, about);
    this.found = html("span", { class: "count" });
    this.place = html("span");
    this.steps = html("span", { class: "steps", hidden: "" },
      button("\u2039", "Previous lit lines (p)", () => this.step(-1)),
      this.place,
      button("\u203a", "Next lit lines (n)", () => this.step(1)));
    const close = button("\u00d7", "Hide this pane", () => page.tiling.toggle(this));
    const heading = html("h2", {}, name);
    const title = html("div", { class: "title" }, heading, this.tabs, this.about, this.found, this.steps, close);
    for (const each of title.querySelectorAll("button")) each.tabIndex = -1; // Tab goes from pane to pane.
    this.scroller = html("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": name });
    this.content = html("div", { class: "content" }, this.scroller);
    this.element = html("section", { class: "pane", id: `pane-${name}` }, title, this.content);
    this.scroller.addEventListener("focus", () => { page.active = this; });
    this.scroller.addEventListener("keydown", (event) => this.press(event));
  }

  get isShown() {
    return this.element.isConnected;
  }

  // Adds a button for each view of the pane, which calls the subclass's `turnTo`.
  addTabs(views, first) {
    const press = (view) => {
      for (const tab of this.tabs.children) tab.setAttribute("aria-pressed", tab.textContent === view);
    };
    this.tabs.append(...views.map((view) => button(view, `Show ${this.name}: ${view}`, () => {
      press(view);
      this.current = -1;
      this.turnTo(view);
    })));
    press(first);
  }

  // An element forgets its scroll position when it leaves the document.
  leave() {
    this.scrolled = [this.scroller.scrollLeft, this.scroller.scrollTop];
  }

  enter() {
    this.scroller.scrollTo(...this.scrolled);
    if (this.selection === this.page.selection) this.draw();
    else this.follow();
  }

  // Shows the page's selection, and scrolls to it unless it was made here.
  follow() {
    this.selection = this.page.selection;
    this.light();
    if (this.current < 0) this.step(0);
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

  search() {
    const all = Array.from({ length: this.page.search.pattern ? this.length : 0 }, (_, at) => at);
    this.matches = all.filter((at) => this.isMatch(at));
    this.found.textContent = this.matches.length ? `${this.matches.length} found` : "";
    this.draw();
  }

  goToMatch(at) {
    this.go(at);
    this.found.textContent = `${this.matches.indexOf(at) + 1} of ${this.matches.length} found`;
  }
}
