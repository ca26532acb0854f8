// Building and updating the page. Strings only ever become text nodes, so text from clients and apps
// cannot inject markup.

/** @typedef {Node | string | false | null} Child */

/**
 * @param {string} selector A tag and its classes, such as `span.faint`.
 * @param {...Child} children
 */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const created = document.createElement(tag);
  created.classList.add(...classes);
  created.append(...children.filter((child) => child !== false && child !== null));
  return created;
}

/**
 * @template {Element} E
 * @param {E} target
 * @param {Record<string, string | number | boolean>} attributes
 */
export function set(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, String(value));
  return target;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Changes only what differs, so that focus, selected text and a click in progress survive an update.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  for (const [index, node] of wanted.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) continue;
    else if (old.cloneNode().isEqualNode(node.cloneNode())) update(old, [...node.childNodes]);
    else old.replaceWith(node);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} valueFor
 */
export function sum(items, valueFor) {
  return items.reduce((total, item) => total + valueFor(item), 0);
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 100) return `${number(seconds)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${number(seconds / 3600)} h` : `${number(seconds / 86400)} days`;
}

/**
 * @param {string} then
 * @param {string} now The scaler's time, since the browser's clock may differ.
 */
export function since(then, now) {
  return duration(Math.max(1, Math.round((Date.parse(now) - Date.parse(then)) / 1000)));
}
