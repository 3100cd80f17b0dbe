// The pane of a profile that says what is slow for a reason that can be mended, and how.

// Backticks set off code, as in Markdown.
function sentence(text) {
  return html("div", {}, ...text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? html("code", {}, part) : part)), ".");
}

class Causes extends Pane {
  constructor(page, causes) {
    super("causes", "what you can mend", page);
    Object.assign(this, { causes, length: causes.length, weight: clamp(9 * causes.length, 12, 24) });
    this.search();
  }

  card({ kind, place, problem, cure, times, seconds }, at) {
    const count = kind === "unrolled loop" ? `about ${counted(times, "step")}` : counted(times, "time");
    const figures = [place, count, seconds && timeText(seconds)].filter(Boolean);
    const card = html("div", { class: "cause" },
      html("div", {}, html("strong", {}, kind), " ", html("span", { class: "figures" }, figures.join(" \u00b7 "))),
      sentence(problem),
      sentence(cure));
    for (const part of card.children) this.page.search.mark(part);
    card.addEventListener("click", () => this.pick(at));
    return card;
  }

  search() {
    this.cards = this.causes.map((cause, at) => this.card(cause, at));
    this.scroller.replaceChildren(...this.cards);
    super.search();
  }

  isMatch(at) {
    return this.cards[at].querySelector("mark") !== null;
  }

  pick(at) {
    this.page.select(this, at, new Selection(this.causes, at));
  }

  light() {
    this.setStops([...this.causes.keys()].filter((at) => this.page.selection.lights(this.causes[at])));
    this.draw();
  }

  reveal(at) {
    this.scroller.scrollTop = this.cards[at].offsetTop;
  }

  draw() {
    this.cards.forEach((card, at) => {
      card.classList.toggle("lit", this.stops.includes(at));
      card.classList.toggle("current", at === this.current);
    });
  }
}
