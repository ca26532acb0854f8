// The rows of the table: one for each app and, when that is expanded, its Revisions and their reasons.

import { bar, history, pods, rate, sparkline, timeline } from "./charts.js";
import { count, element, set, sum } from "./elements.js";

/** How many colours style.css has for Revisions. */
const SHADES = 4;

/** The label of each state. Apps are sorted in this order, so that those which need attention come first. */
export const STATES = new Map([
  ["Failing", "failing"],
  ["RollingOut", "rolling out"],
  ["Starting", "starting"],
  ["Waiting", "waiting"],
  ["Awake", "awake"],
  ["Draining", "draining"],
  ["Reserved", "in reserve"],
  ["Dozing", "dozing"],
  ["Asleep", "asleep"],
  ["Closed", "closed"],
  ["Stopped", "stopped"],
  ["Unknown", "unknown"],
]);

/**
 * @param {App} app
 * @param {boolean} isOpen
 * @param {string} now
 */
export function rows(app, isOpen, now) {
  const name = set(element("button.name", app.name, element("span.faint", app.namespace)), {
    "data-open": app.uid,
    "aria-expanded": isOpen,
  });
  const row = element("tr.app", element("td", name), ...statCells(app.state, app.revisions), splitCell(app));
  if (!isOpen) return [row];
  const link = app.url?.match(/^https?:\/\//) ? set(element("a", app.url), { href: app.url }) : app.url;
  return [
    row,
    detail(link !== null && element("p", link), reasons(app.reasons)),
    ...app.revisions.flatMap((revision, index) => revisionRows(revision, index, now)),
  ].filter((tr) => tr.textContent);
}

/**
 * @param {Revision} revision
 * @param {number} index
 * @param {string} now
 */
function revisionRows(revision, index, now) {
  const { name, state, percent, tags, errors, coldStart } = revision;
  const failed = { kind: "Errors", text: `${count(errors, "answer")} in the last minute had a 5xx status.` };
  const share = element(
    "span.legend",
    element(`i.shade${index % SHADES}`),
    [`${percent}%`, ...tags].join(" · "),
  );
  return [
    element("tr.revision", element("td", name), ...statCells(state, [revision]), element("td", share)),
    detail(
      reasons(errors > 0 ? [...revision.reasons, failed] : revision.reasons),
      coldStart && timeline(coldStart, "Last woken", now),
    ),
  ];
}

/**
 * @param {string} state
 * @param {Revision[]} revisions
 */
function statCells(state, revisions) {
  const requests = history(revisions);
  /** @param {number} value */
  const countCell = (value) => element(value > 0 ? "td.figure" : "td.figure.faint", String(value));
  const traffic = element("div.traffic", sparkline(requests), requests.some(Boolean) && rate(requests));
  return [
    element("td", element(`span.state.${state}`, STATES.get(state) ?? state)),
    element("td", traffic),
    element("td", pods(revisions)),
    countCell(sum(revisions, (revision) => revision.running)),
    countCell(sum(revisions, (revision) => revision.held)),
  ];
}

/** @param {App} app */
function splitCell(app) {
  const parts = app.revisions.map(({ name, percent }, index) => ({
    kind: `shade${index % SHADES}`,
    size: percent,
    title: `${percent}% ${name}`,
  }));
  const shares = parts.map((part) => part.size).filter(Boolean);
  const words = shares.length > 1 ? shares.join(" / ") : shares.length ? "100%" : "none";
  return element("td", element("div.split", shares.length > 1 && bar(parts), element("span.faint", words)));
}

/** @param {Reason[]} list */
function reasons(list) {
  return list.length > 0 && element("ul", ...list.map((reason) => element("li", reason.text)));
}

/** @param {...import("./elements.js").Child} children */
function detail(...children) {
  return element("tr.detail", set(element("td", element("div", ...children)), { colspan: 7 }));
}
