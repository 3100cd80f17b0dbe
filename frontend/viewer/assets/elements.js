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

function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}
