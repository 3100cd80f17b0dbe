// The page: which panes are shown and where, and the one selection that they share.

const LISTINGS = {
  source: ["the code that made the ops", "python"],
  traced: ["as recorded", "ir"],
  optimized: ["inlined and simplified", "ir"],
  fused: ["loop nests with scalar bodies", "ir"],
  buffers: ["memory and launches", "ir"],
  kernels: ["fusion groups, in the order of their launches", null],
  memory: ["the size and place of each buffer", "memory"],
  llvm: ["", "llvm"],
  asm: ["", "asm"],
};
// The panes, most useful first. The page opens with as many as there is room for.
const BY_INTEREST = ["source", "graph", "fused", "kernels", "traced", "asm", "memory", "buffers", "optimized", "llvm"];
const COLUMN_WIDTH = 420;
const PANE_HEIGHT = 230;
const HINT = "Select a line or a node to see what it came from and what it became.";

function listed(items, most) {
  const distinct = [...new Set(items)].filter(Boolean);
  return distinct.slice(0, most).join(", ") + (distinct.length > most ? ` and ${distinct.length - most} more` : "");
}

class Page {
  constructor(data) {
    Object.assign(this, { data, selection: new Selection(), main: document.getElementById("panes") });
    this.panes = Object.entries(data.panes).map(([name, rows]) => {
      const [about, language] = LISTINGS[name];
      const isText = name === "source" && rows.some((row) => row.text.startsWith("agog.ir version"));
      return new Listing(name, about, this, rows, isText ? "ir" : language);
    });
    this.panes.push(new GraphPane(this, data.graphs, data.panes));
    for (const pane of this.panes) {
      pane.toggle = button(pane.name, "Show or hide. With Shift, show it alone", (event) => {
        this.toggle(pane, event.shiftKey);
      });
      document.getElementById("toggles").append(pane.toggle);
    }
    const { ops, kernels, workspace } = data.counts;
    document.title = `${data.name} - agog`;
    document.getElementById("name").textContent = data.name;
    document.getElementById("counts").textContent =
      [counted(ops, "op"), counted(kernels, "kernel"), `${workspace} workspace`].join(" \u00b7 ");
    this.say(HINT);
    this.listen();
    // A notebook may give the frame its size only later.
    new ResizeObserver(() => this.arrange()).observe(this.main);
    this.arrange();
  }

  listen() {
    const find = document.getElementById("find");
    find.addEventListener("keydown", ({ key, shiftKey }) => {
      const pane = this.shown.includes(this.active) ? this.active : this.shown[0];
      if (key === "Escape") pane?.scroller.focus();
      if (key !== "Enter" || !find.value || !pane) return;
      if (!pane.find(find.value, shiftKey ? -1 : 1)) this.say(`Not found in ${pane.name}: ${find.value}`);
    });
    document.addEventListener("keydown", (event) => {
      if (event.target === find) return;
      if (event.key === "Escape") this.select(null, -1, new Selection());
      if (event.key === "/") {
        event.preventDefault();
        find.select();
      }
    });
    document.getElementById("theme").addEventListener("click", () => {
      const { dataset } = document.documentElement;
      const now = dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
      dataset.theme = now === "dark" ? "light" : "dark";
    });
  }

  // Showing a pane alone a second time brings the others back.
  toggle(pane, isAlone = false) {
    const { shown } = this;
    if (!isAlone) this.chosen = this.panes.filter((each) => shown.includes(each) !== (each === pane));
    else if (shown.length === 1 && shown[0] === pane) this.chosen = this.beforeAlone;
    else [this.beforeAlone, this.chosen] = [this.chosen, [pane]];
    this.arrange();
  }

  fitting(columns) {
    const stacked = clamp(Math.floor(this.main.clientHeight / PANE_HEIGHT), 2, 4);
    const offered = BY_INTEREST.flatMap((name) => this.panes.filter((pane) => pane.name === name));
    const wanted = offered.slice(0, columns > 1 ? 1 + (columns - 1) * stacked : stacked);
    return this.panes.filter((pane) => wanted.includes(pane));
  }

  // The graph has a column to itself, and the listings share the others, in the order of the stages.
  arrange() {
    const { main } = this;
    const room = Math.max(main.clientWidth > 640 ? 2 : 1, Math.floor(main.clientWidth / COLUMN_WIDTH));
    const shown = this.chosen ?? this.fitting(room);
    const arrangement = `${room} ${shown.map((pane) => pane.name)} ${main.clientWidth > 0}`;
    if (arrangement === this.arrangement) return;
    Object.assign(this, { shown, arrangement });
    const apart = shown.filter((pane) => room > 1 && pane instanceof GraphPane);
    const stacked = shown.filter((pane) => !apart.includes(pane));
    const count = Math.min(stacked.length, room - apart.length);
    const columns = Array.from({ length: count }, (_, at) =>
      stacked.slice(Math.floor((at * stacked.length) / count), Math.floor(((at + 1) * stacked.length) / count)));
    const scrolls = shown.map(({ scroller }) => [scroller.scrollLeft, scroller.scrollTop, scroller.isConnected]);
    const elements = [...columns, ...apart.map((pane) => [pane])].map((column) =>
      html("div", { class: "column" }, ...divided(column.map((pane) => pane.element), false)));
    main.replaceChildren(...divided(elements, true));
    for (const pane of this.panes) {
      pane.toggle.setAttribute("aria-pressed", shown.includes(pane));
      pane.element.style.flexGrow = pane.weight;
    }
    shown.forEach((pane, at) => {
      const [left, top, wasShown] = scrolls[at];
      if (wasShown) pane.scroller.scrollTo(left, top);
      if (main.clientWidth) pane.light();
      if (!wasShown) pane.step(0);
    });
  }

  select(source, at, selection) {
    this.selection = selection;
    for (const pane of this.panes) pane.current = pane === source ? at : -1;
    for (const pane of this.shown) {
      pane.light();
      if (pane !== source) pane.step(0);
    }
    this.say(source ? this.describe(source, at) : HINT);
  }

  describe(source, at) {
    const { origins, panes } = this.data;
    const selected = this.selection.origins.map((origin) => origins[origin]);
    if (!selected.length) {
      return source.name === "source" ? "This line itself made no op." : source.textOf(at).trim() || HINT;
    }
    const names = listed(selected.map(([, name]) => name), 6);
    const places = listed(selected.map(([place]) => place), 3);
    const lit = panes.kernels.filter((row) => this.selection.lights(row)).map((row) => row.group);
    const kernels = listed(panes.asm.filter((row) => this.selection.lights(row)).map((row) => row.text), 5);
    const fate = lit.length
      ? `${lit.length > 1 ? "groups" : "group"} ${listed(lit.map((group) => group + 1), 5)}  \u2192  ${kernels}`
      : "no kernel of its own: a view, or work that was merged or dropped";
    return [places, names, fate].filter(Boolean).join("  \u2192  ");
  }

  say(text) {
    document.getElementById("status").textContent = text;
  }
}

new Page(JSON.parse(document.getElementById("data").textContent));
