// The words in the header and the footer: what the page is of, and what is selected.

function isProfile(data) {
  return data.seconds !== undefined;
}

function shareText(seconds, data) {
  return `${((100 * seconds) / (data.seconds || 1)).toFixed(1)}%`;
}

function countsText(data) {
  const { calls, ops, kernels, workspace } = data.counts;
  const parts = isProfile(data)
    ? [timeText(data.seconds), calls && counted(calls, "staged call"), ops && counted(ops, "eager op")]
    : [counted(ops, "op"), counted(kernels, "kernel"), `${workspace} workspace`];
  return parts.filter(Boolean).join(" \u00b7 ");
}

function hintText(data) {
  if (!isProfile(data)) return "Select a line or a node to see what it came from and what it became.";
  return data.panes.slowest.length ? "Select a line to see its kernels." : "Nothing ran in this profile.";
}

function costText({ seconds, backward, bytes, runs }, data) {
  return [
    `${timeText(seconds)}, ${shareText(seconds, data)} of the profile`,
    backward && `${timeText(backward)} backward`,
    runs && counted(runs, "run"),
    bytes && `writes ${sizeText(bytes)}`,
  ].filter(Boolean).join(" \u00b7 ");
}

// The groups and the kernels that do the selected work.
function fateText(selection, data) {
  const lit = (pane) => data.panes[pane]?.filter((row) => selection.lights(row)) ?? [];
  const kernels = listed(lit("asm").map((row) => row.text), 5);
  if (isProfile(data)) return kernels;
  const groups = lit("kernels").map((row) => row.number);
  if (!groups.length) return "no kernel of its own: a view, or work that was merged or dropped";
  return `${groups.length > 1 ? "groups" : "group"} ${listed(groups, 5)}  \u2192  ${kernels}`;
}

// `row` is the one that was picked, which may have figures.
function selectionText(selection, row, data) {
  const selected = selection.origins.map((origin) => data.origins[origin]);
  const cost = row.seconds === undefined ? "" : `${costText(row, data)}  \u2502  `;
  const [places, names, modules] = [3, 6, 2].map((most, at) => listed(selected.map((origin) => origin[at]), most));
  return cost + [places, modules, names, fateText(selection, data)].filter(Boolean).join("  \u2192  ");
}
