// A list that is one stop for the Tab key, and builds only the rows that can be seen.

import { html, isScrolledToEnd, patch } from "./dom.js";

const SPARE_ROWS = 10;
const MOVES = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };

export class List {
  #panel;
  #rows = html("div", {});
  #rowHeight;
  #cellsOf;
  #choose;
  #items = [];
  #selected = -1;
  #wasLeftAtEnd = true;

  constructor(panel, cellsOf, choose) {
    [this.#panel, this.#cellsOf, this.#choose] = [panel, cellsOf, choose];
    this.#rowHeight = parseInt(getComputedStyle(panel).getPropertyValue("--row"));
    panel.append(this.#rows);
    panel.addEventListener("scroll", () => {
      this.#wasLeftAtEnd = isScrolledToEnd(panel);
      this.#draw();
    });
    panel.addEventListener("click", ({ target }) => {
      const row = target.closest("[data-id]");
      if (row) choose(row.dataset.id, false);
    });
    panel.addEventListener("keydown", (event) => this.handleKey(event, MOVES));
  }

  handleKey(event, moves) {
    const distance = moves[event.key];
    if (!distance || !this.#items.length || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const from = this.#selected < 0 && distance < 0 ? this.#items.length : this.#selected;
    this.#choose(this.#items[Math.min(Math.max(from + distance, 0), this.#items.length - 1)].id, true);
  }

  /** The list scrolls to where the user has moved. Otherwise it only follows its end, and never under the pointer. */
  show(items, selectedId, { hasMoved, follows }) {
    this.#items = items;
    this.#selected = items.findIndex((item) => item.id === selectedId);
    this.#rows.style.height = `${items.length * this.#rowHeight}px`;
    if (hasMoved || (follows && this.#wasLeftAtEnd && !this.#panel.matches(":hover"))) this.#reveal();
    this.#draw();
  }

  #reveal() {
    if (this.#selected < 0) return;
    const top = this.#selected * this.#rowHeight;
    const lowest = top + this.#rowHeight - this.#panel.clientHeight;
    this.#panel.scrollTop = Math.min(Math.max(this.#panel.scrollTop, lowest), top);
  }

  #draw() {
    const panel = this.#panel;
    const first = Math.max(Math.floor(panel.scrollTop / this.#rowHeight) - SPARE_ROWS, 0);
    const last = first + Math.ceil(panel.clientHeight / this.#rowHeight) + 2 * SPARE_ROWS;
    const rows = this.#items.slice(first, last).map((item, offset) => {
      const index = first + offset;
      const position = { "aria-posinset": index + 1, "aria-setsize": this.#items.length, "aria-selected": `${index === this.#selected}` };
      return html("div", { class: "row", role: "option", id: `${panel.id}-${index}`, "data-id": item.id, ...position }, this.#cellsOf(item));
    });
    this.#rows.style.paddingTop = `${first * this.#rowHeight}px`;
    patch(this.#rows, rows);
    panel.setAttribute("aria-activedescendant", this.#selected < 0 ? "" : `${panel.id}-${this.#selected}`);
  }
}
