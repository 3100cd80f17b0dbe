// Lays a graph out in layers, from top to bottom, after Sugiyama: rank, order, then place.
//
// A value that is used far below where it is made gets no edge across the picture. It is named again just
// above the use. That keeps large graphs narrow, and the work in proportion to their size.

const CHARACTER = 6.7; // the width of one character, in pixels
const LINE = 13;
const LAYER_GAP = 22;
const BOX_GAP = 14;
const PADDING = 12;
const LONGEST_EDGE = 8; // in layers
const LONGEST_INPUT_EDGE = 3;
const WIDEST_LABEL = 30; // characters
const SWEEPS = 6;

// The names of a kernel's ops, on a few lines.
function wrapped(names) {
  const lines = [];
  for (const name of names) {
    if (lines.length && widthOf(`${lines.at(-1)}, ${name}`) <= WIDEST_LABEL) lines.push(`${lines.pop()}, ${name}`);
    else lines.push(shortened(name, WIDEST_LABEL));
  }
  return lines.length > 5 ? [...lines.slice(0, 4), "\u2026"] : lines;
}

function makeBox(node, lines, detail, kind = "") {
  const characters = Math.max(0.91 * widthOf(detail), ...lines.map(widthOf));
  const height = LINE * (lines.length + (detail ? 1 : 0)) + (kind ? 5 : 9);
  return { node, lines, detail, kind, width: CHARACTER * characters + 16, height, above: [], below: [] };
}

// The box for a node. `passed` names the value that an output returns, or that a region's input receives.
function boxOf(node, passed) {
  const type = shortened(node.type, WIDEST_LABEL);
  if (node.row === undefined) {
    if (!node.names.length) return makeBox(node, [`return ${passed}`], "", "small");
    const label = passed ? `${node.names[0]} \u2190 ${passed}` : `${node.names[0]} ${node.label ?? ""}`.trim();
    return makeBox(node, [shortened(label, WIDEST_LABEL)], type, "small");
  }
  if (node.is_constant) return makeBox(node, [node.title], "", "small");
  const detail = node.names.length > 1 ? node.names.join(", ") : `${node.names} ${type}`.trim();
  return makeBox(node, wrapped(node.fused ?? [node.title]), shortened(detail, WIDEST_LABEL));
}

// Makes a box large enough for its regions, side by side.
function nest(box, operands) {
  box.kind = "control";
  box.regions = Object.entries(box.node.regions).map(([name, nodes]) => ({ name, ...layOut(nodes, operands) }));
  let x = PADDING / 2;
  for (const region of box.regions) {
    Object.assign(region, { x, y: 3 * LINE, width: Math.max(region.width, 70) });
    x += region.width + PADDING / 2;
  }
  box.width = Math.max(x, CHARACTER * (widthOf(box.lines[0]) + widthOf(box.detail) + 4));
  box.height = 3 * LINE + Math.max(...box.regions.map((region) => region.height)) + PADDING / 2;
}

// Makes the boxes, in topological order, and the links between them.
function connect(nodes, passed) {
  const nameOf = ([at, result]) => nodes[at].names[result];
  const boxes = nodes.map((node, at) => boxOf(node, node.uses.length ? nameOf(node.uses[0]) : passed[at]));
  const links = [];
  for (const box of boxes) {
    const { uses, after, regions } = box.node;
    if (regions) nest(box, uses.map(nameOf));
    for (const use of uses) links.push({ from: boxes[use[0]], to: box, name: nameOf(use) });
    if (after !== undefined && !uses.some(([at]) => at === after)) {
      links.push({ from: boxes[after], to: box, isOrder: true });
    }
  }
  const used = new Set(links.map((link) => link.from));
  const isIdle = ({ node }) => node.row === undefined && node.names.length && passed.length;
  return { boxes: boxes.filter((box) => used.has(box) || !isIdle(box)), links };
}

// Puts each box in the highest layer it can have. Inputs, and boxes with many users, then sink towards them.
function rank(boxes, links) {
  const ends = new Map(boxes.map((box) => [box, { sources: [], users: [] }]));
  for (const { from, to } of links) {
    ends.get(to).sources.push(from);
    ends.get(from).users.push(to);
  }
  for (const box of boxes) {
    const { sources } = ends.get(box);
    box.rank = sources.reduce((lowest, source) => Math.max(lowest, source.rank + 1), 0);
    box.isLoose = sources.every((source) => source.isLoose) && sources.length < 2;
  }
  for (const box of boxes.toReversed()) {
    const { sources, users } = ends.get(box);
    if (users.length && (box.isLoose || users.length >= sources.length)) {
      box.rank = users.reduce((highest, user) => Math.min(highest, user.rank), Infinity) - 1;
    }
  }
}

// Gives each link a path of boxes in successive layers. Returns those paths, and adds the new boxes.
function route(boxes, links) {
  return links.map(({ from, to, name, isOrder }) => {
    const path = [from];
    const longest = from.kind === "small" ? LONGEST_INPUT_EDGE : LONGEST_EDGE;
    if (to.rank - from.rank > longest) {
      const label = from.node.is_constant ? from.lines[0] : name ?? `after ${from.lines[0]}`;
      path[0] = { ...makeBox(from.node, [label], "", "small far"), rank: to.rank - 1, original: from };
      boxes.push(path[0]);
    }
    for (let rank = path[0].rank + 1; rank < to.rank; rank++) {
      path.push({ rank, width: 0, height: 0, above: [], below: [] });
      boxes.push(path.at(-1));
    }
    const repeat = to.above.filter((box) => box === path.at(-1)).length; // as in x * x
    path.push(to);
    for (let at = 1; at < path.length; at++) {
      path[at].above.push(path[at - 1]);
      path[at - 1].below.push(path[at]);
    }
    return { path, isOrder, repeat };
  });
}

function mean(boxes, otherwise) {
  return boxes.length ? boxes.reduce((sum, box) => sum + box.x, 0) / boxes.length : otherwise;
}

// Moves a layer's boxes, in order, as near to `wanted` as they can get without overlapping. Neighbours
// that would overlap are pooled, and move as one.
function spread(layer) {
  const pools = [];
  let offset = 0;
  layer.forEach((box, at) => {
    if (at) offset += (layer[at - 1].width + box.width) / 2 + BOX_GAP;
    box.x = offset;
    const pool = { sum: box.wanted - offset, count: 1 };
    while (pools.length && pools.at(-1).sum / pools.at(-1).count > pool.sum / pool.count) {
      const { sum, count } = pools.pop();
      pool.sum += sum;
      pool.count += count;
    }
    pools.push(pool);
  });
  let at = 0;
  for (const { sum, count } of pools) for (const end = at + count; at < end; at++) layer[at].x += sum / count;
}

// Orders each layer by a walk up from the results, so that a tree is drawn with no crossings.
function layersOf(boxes) {
  const layers = [];
  const seen = new Set();
  const stack = boxes.filter((box) => !box.below.length).reverse();
  while (stack.length) {
    const box = stack.pop();
    if (seen.has(box)) continue;
    seen.add(box);
    (layers[box.rank] ??= []).push(box);
    for (const source of box.above.toReversed()) stack.push(source);
  }
  return layers.filter(Boolean);
}

function place(layers) {
  const settle = (layer, wanted, maySwap) => {
    for (const box of layer) box.wanted = wanted(box);
    if (maySwap) layer.sort((a, b) => a.wanted - b.wanted);
    spread(layer);
  };
  for (const layer of layers) settle(layer, () => 0, false);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const layer of layers) settle(layer, (box) => mean(box.above, box.x), sweep < SWEEPS / 2);
    for (const layer of layers.toReversed()) settle(layer, (box) => mean(box.below, box.x), sweep < SWEEPS / 2);
  }
  // Those sweeps let a long chain drift sideways. These straighten it, and draw it back to the middle.
  for (let sweep = 0; sweep < 4 * SWEEPS; sweep++) {
    for (const layer of layers) settle(layer, (box) => 0.88 * mean([...box.above, ...box.below], box.x), false);
  }
}

// Gives each box the `x` of its centre and the `y` of its top. `passed` names the operands of a region.
function layOut(nodes, passed = []) {
  const { boxes, links } = connect(nodes, passed);
  rank(boxes, links);
  const edges = route(boxes, links);
  const layers = layersOf(boxes);
  place(layers);
  const left = boxes.reduce((least, box) => Math.min(least, box.x - box.width / 2), Infinity);
  let [width, y] = [0, PADDING];
  for (const layer of layers) {
    const depth = layer.reduce((most, box) => Math.max(most, box.height), 0);
    for (const box of layer) {
      box.x += PADDING - left;
      const isAlone = !box.above.length && !box.below.length; // as each function of a profile is
      Object.assign(box, { y: isAlone ? y : y + (depth - box.height) / 2, layerTop: y, layerBottom: y + depth });
      width = Math.max(width, box.x + box.width / 2 + PADDING);
    }
    y += depth + LAYER_GAP;
  }
  return { boxes: boxes.filter((box) => box.node), edges, width, height: Math.max(0, y - LAYER_GAP + PADDING) };
}
