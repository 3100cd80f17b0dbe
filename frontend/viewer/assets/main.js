// The page: its panes, and the one selection that they share.

// For each listing, what it is about and its syntax.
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

// The rows that have this figure, with the greatest first.
function ranked(rows, figure) {
  const having = rows.filter((row) => !row.is_heading && row[figure] !== undefined);
  return having.sort((a, b) => b[figure] - a[figure]);
}

function viewsOf(name, rows) {
  return name === "memory" ? { "by place": rows, "by size": ranked(rows, "bytes") } : { [name]: rows };
}

class Page {
  constructor(data) {
    Object.assign(this, { data, selection: new Selection(), search: new Search(this) });
    this.hint = "Select a line or a node to see what it came from and what it became.";
    this.panes = Object.entries(LISTINGS).filter(([name]) => name in data.panes).map(([name, [about, language]]) => {
      const rows = data.panes[name];
      const isText = name === "source" && rows.some((row) => row.text.startsWith("agog.ir version"));
      return new Listing(name, about, this, viewsOf(name, rows), isText ? "ir" : language);
    });
    this.panes.push(new GraphPane(this, data.graphs, data.panes));
    const offered = BY_INTEREST.filter((name) => this.panes.some((pane) => pane.name === name));
    const opening = (columns, rows) => offered.slice(0, columns > 1 ? 1 + (columns - 1) * rows : rows);
    this.tiling = new Tiling(this.panes, COLUMN_WIDTH, opening);
    const { ops, kernels, workspace } = data.counts;
    document.title = `${data.name} - agog`;
    document.getElementById("name").textContent = data.name;
    document.getElementById("counts").textContent =
      [counted(ops, "op"), counted(kernels, "kernel"), `${workspace} workspace`].join(" \u00b7 ");
    this.say(this.hint);
    this.listen();
    this.tiling.arrange();
  }

  listen() {
    document.addEventListener("keydown", (event) => {
      if (event.target === this.search.box) return;
      if (event.key === "Escape") this.select(null, -1, new Selection());
      if (event.key === "/") {
        event.preventDefault();
        this.search.box.select();
      }
    });
    document.getElementById("theme").addEventListener("click", () => {
      const { dataset } = document.documentElement;
      const now = dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
      dataset.theme = now === "dark" ? "light" : "dark";
    });
  }

  select(source, at, selection) {
    Object.assign(this, { selection, active: source ?? this.active });
    for (const pane of this.panes) pane.current = pane === source ? at : -1;
    for (const pane of this.tiling.shown) pane.follow();
    this.say(source ? this.describe(source, at) : this.hint);
  }

  describe(source, at) {
    const { origins, panes } = this.data;
    const selected = this.selection.origins.map((origin) => origins[origin]);
    if (!selected.length) {
      return source.name === "source" ? "This line made no op." : source.textOf(at).trim() || this.hint;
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
    Object.assign(document.getElementById("status"), { textContent: text, title: text });
  }
}

new Page(JSON.parse(document.getElementById("data").textContent));
