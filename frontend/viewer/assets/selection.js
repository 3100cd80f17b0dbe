// What is selected: the marks of some rows. A mark is [origin, group], as rows.py describes.

const ANY_GROUP = -1;

class Selection {
  // A row that opens a function, a loop or a branch stands for all the rows in its span.
  constructor(rows = [], at = 0) {
    this.groups = new Map(); // by origin
    this.known = new Map(); // The thousands of lines of a kernel share one list of marks.
    for (const row of rows.slice(at, at + 1 + (rows[at]?.span ?? 0))) {
      for (const [origin, group] of row.marks ?? []) {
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

  has([origin, group]) {
    const groups = this.groups.get(origin);
    return groups !== undefined && (group === ANY_GROUP || groups.has(ANY_GROUP) || groups.has(group));
  }
}
