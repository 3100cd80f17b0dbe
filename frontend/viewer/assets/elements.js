// Helpers that make DOM elements. Strings only ever become text nodes, so nothing from the data is read as HTML.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function button(text, title, action) {
  const made = html("button", { title }, text);
  made.addEventListener("click", action);
  return made;
}

const GROUP_COLOURS = 7;

function groupClass(row) {
  return row?.group === undefined ? "" : `group${row.group % GROUP_COLOURS}`;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}

// A splitter: dragging it resizes the elements on its two sides.
function divider(isUpright) {
  const line = html("div", { class: isUpright ? "divider upright" : "divider" });
  line.addEventListener("pointerdown", (start) => {
    start.preventDefault();
    line.setPointerCapture(start.pointerId);
    const sides = [line.previousSibling, line.nextSibling];
    const [first, second] = sides.map((side) => (isUpright ? side.offsetWidth : side.offsetHeight));
    const both = sides.reduce((sum, side) => sum + Number(getComputedStyle(side).flexGrow), 0);
    line.onpointermove = ({ clientX, clientY }) => {
      const moved = isUpright ? clientX - start.clientX : clientY - start.clientY;
      const share = clamp((first + moved) / (first + second), 0.1, 0.9);
      [sides[0].style.flexGrow, sides[1].style.flexGrow] = [both * share, both * (1 - share)];
    };
  });
  line.addEventListener("lostpointercapture", () => { line.onpointermove = null; });
  return line;
}

function divided(elements, isUpright) {
  return elements.flatMap((element, at) => (at ? [divider(isUpright), element] : [element]));
}
