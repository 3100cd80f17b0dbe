// The page: its panes, and the one selection that they share.

// For each listing, what it is about and its syntax.
const LISTINGS = {
  slowest: ["time, and memory written", "labelled"],
  source: ["the code that made the ops", "python"],
  traced: ["as recorded", "ir"],
  optimized: ["inlined and simplified", "ir"],
  fused: ["loop nests with scalar bodies", "ir"],
  buffers: ["memory and launches", "ir"],
  kernels: ["fusion groups, in the order of their launches", "labelled"],
  memory: ["the size and place of each buffer", "memory"],
  llvm: ["", "llvm"],
  asm: ["", "asm"],
};
// The panes, most useful first. The page opens with as many as there is room for.
const BY_INTEREST = ["source", "graph", "fused", "kernels", "traced", "asm", "memory", "buffers", "optimized", "llvm"];
const PROFILE_PANES = ["slowest", "causes", "source", "kernels"];
const [COLUMN_WIDTH, PROFILE_COLUMN_WIDTH] = [420, 600]; // A profile's figures take some of the width.

// The rows that have this figure, with the greatest first.
function ranked(rows, figure) {
  const having = rows.filter((row) => !row.is_heading && row[figure] !== undefined);
  return having.map((row) => ({ ...row, text: row.text.trimStart() })).sort((a, b) => b[figure] - a[figure]);
}

// The rows for each tab of a listing.
function viewsOf(name, data) {
  const rows = data.panes[name];
  if (name === "memory") return { "by place": rows, "by size": ranked(rows, "bytes") };
  if (name === "slowest" && data.modules.length) return { lines: rows, modules: data.modules };
  if (name === "kernels" && isProfile(data)) return { "by time": ranked(rows, "seconds"), "in order": rows };
  return { [name]: rows };
}

class Page {
  constructor(data) {
    Object.assign(this, { data, selection: new Selection(), search: new Search(this), hint: hintText(data) });
    this.panes = Object.keys(LISTINGS).filter((name) => name in data.panes).map((name) => this.listing(name));
    if (data.causes?.length) this.panes.splice(1, 0, new Causes(this, data.causes));
    if (Object.keys(data.graphs).length) this.panes.push(new GraphPane(this, data.graphs, data.panes));
    const width = isProfile(data) ? PROFILE_COLUMN_WIDTH : COLUMN_WIDTH;
    this.tiling = new Tiling(this.panes, width, (columns, rows) => this.opening(columns, rows));
    document.title = `${data.name} - agog`;
    document.getElementById("name").textContent = data.name;
    document.getElementById("counts").textContent = countsText(data);
    this.say(this.hint);
    this.listen();
    this.tiling.arrange();
    if (data.panes.slowest?.length) this.panes[0].pick(0);
  }

  listing(name) {
    const { data } = this;
    const [about, language] = name === "kernels" && isProfile(data) ? LISTINGS.slowest : LISTINGS[name];
    const isText = name === "source" && data.panes.source.some((row) => row.text.startsWith("agog.ir version"));
    return new Listing(name, about, this, viewsOf(name, data), isText ? "ir" : language);
  }

  // The names of the panes to open with, in a grid of this size. The graph takes a whole column.
  opening(columns, rows) {
    const offered = (names) => names.filter((name) => this.panes.some((pane) => pane.name === name));
    if (isProfile(this.data)) return offered(PROFILE_PANES).slice(0, Math.max(3, columns * rows));
    return offered(BY_INTEREST).slice(0, columns > 1 ? 1 + (columns - 1) * rows : rows);
  }

  listen() {
    document.addEventListener("keydown", (event) => {
      if (event.target === this.search.box) return;
      if (event.key === "Escape") {
        this.search.clear();
        this.select(null, -1, new Selection());
      }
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
    const row = source instanceof Listing ? source.rows[at] : {};
    if (this.selection.origins.length) return selectionText(this.selection, row, this.data);
    return source.name === "source" ? "This line made no op." : source.textOf(at).trim() || this.hint;
  }

  say(text) {
    Object.assign(document.getElementById("status"), { textContent: text, title: text });
  }
}

new Page(JSON.parse(document.getElementById("data").textContent));
