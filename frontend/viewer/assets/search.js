// The search box. It looks in every pane, at the text of each item and at the names of its ops and their modules.

class Search {
  constructor(page) {
    Object.assign(this, { page, pattern: null, box: document.getElementById("find") });
    this.box.addEventListener("input", () => this.update());
    this.box.addEventListener("keydown", ({ key, shiftKey, isComposing }) => {
      if (isComposing) return;
      if (key === "Enter" && this.pattern) this.next(shiftKey ? -1 : 1);
      if (key === "Escape") (page.active?.isShown ? page.active : page.tiling.shown[0])?.scroller.focus();
    });
  }

  update() {
    const { page, box } = this;
    this.pattern = box.value ? new RegExp(box.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu") : null;
    this.names = page.data.origins.map(([, ...names]) => names.find((name) => this.finds(name)));
    this.isNew = true;
    for (const pane of page.panes) pane.search();
    const counts = page.panes.filter((pane) => pane.matches.length).map((x) => `${x.name} (${x.matches.length})`);
    if (!this.pattern) page.say(page.hint);
    else page.say(counts.length ? `Found in ${counts.join(", ")}. Enter goes there` : `Not found: ${box.value}`);
  }

  clear() {
    this.box.value = "";
    this.update();
  }

  finds(text) {
    return this.pattern !== null && text.search(this.pattern) >= 0;
  }

  // The name of one of the row's ops or of its module, if that matches.
  nameIn(row) {
    return this.pattern && row?.marks?.map(([origin]) => this.names[origin]).find(Boolean);
  }

  // Goes through the current pane, and then through the others. It opens one only if none in view has a match.
  next(by) {
    const { panes, tiling, active } = this.page;
    const having = panes.filter((pane) => pane.matches.length);
    if (!having.length) return this.update();
    if (!having.some((pane) => pane.isShown)) tiling.toggle(having[0]);
    const inOrder = (items) => (by > 0 ? items : items.toReversed());
    const shown = inOrder(having.filter((pane) => pane.isShown));
    const ahead = shown.includes(active) ? inOrder(active.matches) : [];
    // A new search wraps round in the current pane first.
    const here = ahead.find((at) => (at - active.current) * by > 0) ?? (this.isNew ? ahead[0] : undefined);
    const pane = here === undefined ? shown[(shown.indexOf(active) + 1) % shown.length] : active;
    this.isNew = false;
    tiling.scrollTo(pane);
    pane.goToMatch(here ?? inOrder(pane.matches)[0]);
  }

  // Wraps each match in an element's text in `mark`s. A match may cross several spans of colour.
  mark(element) {
    if (!this.pattern) return;
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const matches = [...element.textContent.matchAll(this.pattern)];
    const pieces = [];
    for (let start = 0; walker.nextNode(); start += walker.currentNode.length) {
      const node = walker.currentNode;
      for (const { index, 0: text } of matches) {
        const [from, to] = [index, index + text.length].map((at) => clamp(at - start, 0, node.length));
        if (from < to) pieces.push({ node, from, to });
      }
    }
    for (const { node, from, to } of pieces.reverse()) {
      node.splitText(to);
      const piece = node.splitText(from);
      piece.replaceWith(html("mark", {}, piece.data));
    }
  }
}
