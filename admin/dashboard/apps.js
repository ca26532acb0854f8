// The table of apps: a row for each and, when that is expanded, its Revisions and their reasons.

import { bar, pods, timeline, traffic } from "./charts.js";
import { byId, count, duration, element, number, prose, set, sum, update } from "./elements.js";
import { Pager, searchText } from "./list.js";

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

const STATE_ORDER = [...STATES.keys()];

/** @type {Overview | null} */
let latest = null;
/** The state that is filtered by, the apps that are expanded, and the order in which all were last listed. */
const view = { state: "", open: new Set(), order: /** @type {string[]} */ ([]) };
const pager = new Pager(byId("pages"), () => drawApps());

/**
 * @param {App[]} apps
 * @returns {{ kind: string, size: number, title: string }[]}
 */
export function countByState(apps) {
  return [...STATES].map(([kind, word]) => {
    const size = apps.filter((app) => app.state === kind).length;
    return { kind, size, title: `${number(size)} ${word}` };
  });
}

export function drawApps(overview = latest) {
  latest = overview;
  if (!overview) return;
  const { apps, at } = overview;
  const found = apps.filter((app) => `${app.namespace}/${app.name}`.includes(searchText(byId("search"))));
  const chips = countByState(found)
    .filter(({ kind, size }) => size > 0 || kind === view.state)
    .map(({ kind, title }) =>
      set(element(`button.state.${kind}`, title), { "data-key": kind, "aria-pressed": kind === view.state }),
    );
  update(byId("states"), chips);

  const shown = pager.show(arrange(found), apps.length > 0 ? "No app matches." : "There are no apps yet.");
  update(
    byId("rows"),
    shown.flatMap((app) => rows(app, view.open.has(app.uid), at)),
  );
}

/**
 * Filters and sorts by state. While someone reads a row, the apps that were listed keep their places, and others come last.
 * @param {App[]} apps
 */
function arrange(apps) {
  const isRead = apps.some((app) => view.open.has(app.uid)) || byId("rows").contains(document.activeElement);
  const places = new Map(isRead ? view.order.map((uid, place) => [uid, place]) : []);
  /** @param {App} app */
  const rank = (app) => places.get(app.uid) ?? places.size + STATE_ORDER.indexOf(app.state);
  const listed = apps.filter((app) => !view.state || app.state === view.state || places.has(app.uid));
  listed.sort((a, b) => rank(a) - rank(b));
  view.order = listed.map((app) => app.uid);
  return listed;
}

function refilter() {
  view.order = [];
  pager.page = 0;
  drawApps();
}

byId("search").addEventListener("input", refilter);

byId("states").addEventListener("click", ({ target }) => {
  const state = /** @type {Element} */ (target).closest("button")?.dataset.key;
  if (!state) return;
  view.state = state === view.state ? "" : state;
  refilter();
});

byId("rows").addEventListener("click", ({ target }) => {
  const button = /** @type {Element} */ (target).closest("button");
  const uid = button?.dataset.open;
  if (!uid) return;
  if (!view.open.delete(uid)) view.open.add(uid);
  // Safari does not focus a button that is clicked.
  button.focus();
  drawApps();
});

/**
 * @param {App} app
 * @param {boolean} isOpen
 * @param {string} now
 */
function rows(app, isOpen, now) {
  const name = set(element("button.name", app.name, element("span.faint", app.namespace)), {
    "data-open": app.uid,
    "aria-expanded": isOpen,
  });
  const row = element("tr.app", element("td", name), ...statCells(app, app.revisions), splitCell(app));
  const link = app.url?.match(/^https?:\/\//) ? set(element("a", app.url), { href: app.url }) : app.url;
  const details = isOpen
    ? [
        detail(element("div", link !== null && element("p", link), lastDay(app)), reasons(app.reasons)),
        ...app.revisions.flatMap((revision, index) => revisionRows(revision, index, now)),
      ]
    : [detail(failure(app))];
  return [row, ...details]
    .map((tr, index) => set(tr, { "data-key": `${app.uid}/${index}` }))
    .filter((tr) => tr.textContent);
}

/**
 * The first line of the reason why an app fails, for its closed row.
 * @param {App} app
 */
function failure({ state, reasons, revisions }) {
  const failing = revisions.filter((revision) => revision.state === "Failing");
  const [reason] = [...failing.flatMap((revision) => revision.reasons), ...reasons];
  return state === "Failing" && reason ? element("p.fault", reason.text.split("\n")[0]) : null;
}

/** @param {App} app */
function lastDay({ lastDay }) {
  if (lastDay.savedPodSeconds === 0) return null;
  const [saved, starts] = [duration(lastDay.savedPodSeconds), count(lastDay.coldStarts, "cold start")];
  return element("p.faint", `In the last day: ${saved} of pod time saved, and ${starts}.`);
}

/**
 * @param {Revision} revision
 * @param {number} index
 * @param {string} now
 */
function revisionRows(revision, index, now) {
  const { name, percent, tags, coldStart } = revision;
  const share = element(
    "span.legend",
    element(`i.shade${index % SHADES}`),
    [`${percent}%`, ...tags].join(" · "),
  );
  return [
    element("tr.revision", element("td", name), ...statCells(revision, [revision]), element("td", share)),
    detail(reasons(revision.reasons), coldStart && timeline(coldStart, "Last woken", now)),
  ];
}

/**
 * @param {App | Revision} subject
 * @param {Revision[]} revisions
 */
function statCells(subject, revisions) {
  /** @param {"running" | "held"} field */
  const countCell = (field) => {
    const value = sum(revisions, (revision) => revision[field]);
    return set(element(value > 0 ? "td.figure" : "td.figure.faint", String(value)), { "data-label": field });
  };
  return [
    element("td", element(`span.state.${subject.state}`, STATES.get(subject.state) ?? subject.state)),
    element("td", traffic(subject)),
    element("td", pods(revisions)),
    countCell("running"),
    countCell("held"),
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
  return list.length > 0 && element("ul", ...list.map((reason) => element("li", ...prose(reason.text))));
}

/** @param {...import("./elements.js").Child} children */
function detail(...children) {
  return element("tr.detail", set(element("td", element("div", ...children)), { colspan: 7 }));
}
