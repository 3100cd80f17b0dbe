// What is selected: the marks of some rows. A mark is [origin, group], as rows.py describes.

const ANY_GROUP = -1;

class Selection {
  // A row that opens a block stands for all the rows in its span, and a call for the ops within it.
  constructor(rows = [], at = 0) {
    this.groups = new Map(); // by origin
    this.known = new Map(); // The thousands of lines of a kernel share one list of marks.
    for (const row of rows.slice(at, at + 1 + (rows[at]?.span ?? 0))) {
      for (const [origin, group] of [...(row.marks ?? []), ...(row.within ?? []).map((x) => [x, ANY_GROUP])]) {
        if (!this.groups.has(origin)) this.groups.set(origin, new Set());
        this.groups.get(origin).add(group);
      }
    }
  }

  get origins() {
    return [...this.groups.keys()];
  }

  lights({ marks }) {
    if (!marks) return false;
    if (!this.known.has(marks)) this.known.set(marks, marks.some((mark) => this.has(mark)));
    return this.known.get(marks);
  }

  // Whether the row is one of the calls that lead to the selected ops.
  isInside({ within }) {
    return Boolean(within?.some((origin) => this.groups.has(origin)));
  }

  has([origin, group]) {
    const groups = this.groups.get(origin);
    return groups !== undefined && (group === ANY_GROUP || groups.has(ANY_GROUP) || groups.has(group));
  }
}
