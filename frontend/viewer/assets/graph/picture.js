// Draws a laid-out graph as SVG. Only shapes near the view are in the DOM, so its size costs almost nothing.

// Where an edge meets a box: edges fan out along its side, in the order of their other ends.
function port(box, others, other, rankAmongEqual) {
  const before = others.filter((each) => each.x < other.x).length + rankAmongEqual;
  return box.x + (before - (others.length - 1) / 2) * Math.min(14, (0.7 * box.width) / others.length);
}

function edgePath(path, repeat) {
  const [from, to] = [path[0], path.at(-1)];
  const isDirect = path.length === 2;
  let x = port(from, from.below, path[1], isDirect ? repeat : 0);
  const steps = [`M${x},${from.y + from.height}V${from.layerBottom}`];
  for (const box of path.slice(1)) {
    const next = box === to ? port(to, to.above, path.at(-2), isDirect ? repeat : 0) : box.x;
    const [middle, top] = [box.layerTop - LAYER_GAP / 2 - 2, box.layerTop - 4];
    steps.push(`C${x},${middle} ${next},${middle} ${next},${top}V${box === to ? to.y : box.layerBottom}`);
    x = next;
  }
  return steps.join("");
}

function arrowHead() {
  const size = { markerUnits: "userSpaceOnUse", markerWidth: 6, markerHeight: 6 };
  const head = svg("path", { d: "M0,0L6,3L0,6z" });
  return svg("marker", { id: "arrow", refX: 6, refY: 3, orient: "auto", ...size }, head);
}

// A shape has `left`, `top`, `width` and `height`, and can `make` its element.
class Picture {
  // A node has the colour of its row among `rows`.
  constructor(nodes, rows) {
    const layout = layOut(nodes);
    const { width, height } = layout;
    Object.assign(this, { rows, width, height, boxes: [], shapes: [], drawn: [], layer: svg("g") });
    this.element = svg("svg", { viewBox: `0 0 ${width} ${height}` }, arrowHead(), this.layer);
    this.addBlock(layout, 0, 0);
  }

  addBlock({ boxes, edges }, x, y) {
    for (const edge of edges) this.addEdge(edge, x, y);
    for (const box of boxes) {
      // The label that replaces a long edge is not in `boxes`. It shares the index of the value that it names.
      const at = box.original?.at ?? this.boxes.push(box) - 1;
      Object.assign(box, { at, left: x + box.x - box.width / 2, top: y + box.y, make: () => this.drawBox(box) });
      this.shapes.push(box);
      for (const region of box.regions ?? []) this.addBlock(region, box.left + region.x, box.top + region.y);
    }
  }

  addEdge({ path, isOrder, repeat }, x, y) {
    const [from, to] = [path[0], path.at(-1)];
    const [left, right] = [Math.min, Math.max].map((end) => end(...path.map((box) => box.x)));
    const attributes = { class: isOrder ? "edge order" : "edge", transform: `translate(${x} ${y})` };
    this.shapes.push({
      left: x + left,
      top: y + from.y,
      width: right - left,
      height: to.y - from.y,
      ends: [from.original ?? from, to],
      make: () => svg("path", { ...attributes, d: edgePath(path, repeat) }),
    });
  }

  drawBox({ node, kind, lines, detail, left, top, width, height, at, regions }) {
    const classes = `node ${kind || groupClass(this.rows[node.row])}`;
    const element = svg("g", { class: classes, transform: `translate(${left} ${top})`, "data-at": at },
      svg("title", {}, this.textOf(at)),
      svg("rect", { width, height, rx: kind.includes("small") ? 9 : 4 }));
    if (regions) {
      const names = svg("tspan", { class: "detail", dx: 8 }, detail);
      element.append(svg("text", { class: "caption", x: 8, y: LINE + 2 }, lines[0], names));
      for (const { name, x, y, width, height } of regions) {
        const frame = svg("rect", { class: "region", x, y, width, height, rx: 4 });
        element.append(svg("g", {}, frame, svg("text", { class: "detail caption", x: x + 2, y: y - 4 }, name)));
      }
    } else {
      const line = (number) => ({ x: width / 2, y: LINE * (number + 1) + (kind ? -0.5 : 1) });
      element.append(...lines.map((text, number) => svg("text", line(number), text)));
      if (detail) element.append(svg("text", { class: "detail", ...line(lines.length) }, detail));
    }
    return element;
  }

  textOf(at) {
    const { node, lines } = this.boxes[at];
    const text = this.rows[node.row]?.text.trim() ?? `${lines[0]} ${node.type}`;
    return node.fused ? `${text}\n${node.fused.join(", ")}` : text;
  }

  // Draws what meets this rectangle. `current` numbers the box that has the cursor, and `matches` those found.
  draw([left, top, right, bottom], current, matches) {
    const wanted = this.shapes.filter((shape) =>
      shape.top < bottom && shape.top + shape.height > top && shape.left < right && shape.left + shape.width > left);
    if (wanted.length !== this.drawn.length || wanted.some((shape, at) => shape !== this.drawn[at])) {
      this.layer.replaceChildren(...wanted.map((shape) => (shape.element ??= shape.make())));
      this.drawn = wanted;
    }
    for (const { element, ends, at, isLit } of wanted) {
      element.classList.toggle("lit", Boolean(isLit));
      element.classList.toggle("current", at === current);
      element.classList.toggle("found", matches.has(at));
      element.classList.toggle("near", Boolean(ends?.some((box) => box.at === current)));
    }
  }
}
