// Paging for the tables. Only one page of rows exists at a time, however many there are.

import { element, number, set, update } from "./elements.js";

const PAGE_SIZE = 50;

export class Pager {
  page = 0;

  /**
   * @param {HTMLElement} navigation
   * @param {() => void} onTurn
   */
  constructor(navigation, onTurn) {
    this.navigation = navigation;
    navigation.addEventListener("click", ({ target }) => {
      const step = /** @type {Element} */ (target).closest("button")?.dataset.step;
      if (!step) return;
      this.page += Number(step);
      onTurn();
    });
  }

  /**
   * Draws the buttons, and returns the items of the present page.
   * @template T
   * @param {T[]} items
   * @param {string} ifEmpty
   */
  show(items, ifEmpty) {
    const pages = Math.max(1, Math.ceil(items.length / PAGE_SIZE));
    this.page = Math.max(0, Math.min(this.page, pages - 1));
    const first = this.page * PAGE_SIZE;
    const shown = items.slice(first, first + PAGE_SIZE);

    /** @type {(label: string, step: number) => HTMLElement} */
    const button = (label, step) => {
      const created = set(element("button", label), { "data-step": step });
      created.toggleAttribute("disabled", this.page + step < 0 || this.page + step >= pages);
      return created;
    };
    const range = element("span.faint", `${first + 1}–${first + shown.length} of ${number(items.length)}`);
    const buttons = pages > 1 ? [button("Previous", -1), range, button("Next", 1)] : [];
    update(this.navigation, shown.length > 0 ? buttons : [element("span.faint", ifEmpty)]);
    return shown;
  }
}

/**
 * What is in a search box now. It is read for each drawing, because the browser refills the box after Back without
 * an event.
 * @param {HTMLElement} input
 */
export function searchText(input) {
  return /** @type {HTMLInputElement} */ (input).value.trim().toLowerCase();
}
