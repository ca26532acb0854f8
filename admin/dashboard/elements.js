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
 * Changes only what differs, so that focus, selected text and a click in progress survive an update. An element with a
 * `data-key` is matched by that, wherever it was before.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const kept = new Map();
  for (const old of [...parent.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(old))) kept.set(keyOf(old), old);
    else old.remove();
  }
  for (const [index, node] of wanted.entries()) {
    const present = parent.childNodes[index] ?? null;
    const old = keyOf(node) ? kept.get(keyOf(node)) : present;
    if (!old || keyOf(old) !== keyOf(node)) parent.insertBefore(node, present);
    else if (old === present) patch(old, node);
    else patch(parent.insertBefore(old, present), node);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof HTMLElement ? node.dataset.key : undefined;
}

/**
 * @param {ChildNode} old
 * @param {Node} wanted
 */
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (!(old instanceof HTMLElement && wanted instanceof HTMLElement) || old.tagName !== wanted.tagName) {
    return old.replaceWith(wanted);
  }
  for (const name of old.getAttributeNames().filter((name) => !wanted.hasAttribute(name)))
    old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    // The page's security policy allows styles to be set only through the object model.
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...wanted.childNodes]);
}

/**
 * A sentence, and below it any output that it quotes, with its lines as they were printed.
 * @param {string} text
 */
export function prose(text) {
  const [sentence, ...output] = text.split("\n");
  const introduction = output[0]?.endsWith("output:") ? ` ${output.shift()}` : "";
  return [
    sentence + introduction,
    output.length > 0 && set(element("pre", output.join("\n")), { tabindex: 0 }),
  ];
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
