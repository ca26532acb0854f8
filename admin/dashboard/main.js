// Polls the overview, keeps the user's filters and paging, and draws the page from the two.

import { rows, STATES } from "./apps.js";
import { bar, freed, history, rate, sparkline, timeline } from "./charts.js";
import { byId, count, duration, element, number, set, since, sum, update } from "./elements.js";

const POLL_INTERVAL_MS = 2000;
const FETCH_TIMEOUT_MS = 15000;
/** Only one page of rows exists at a time, however many apps there are. */
const PAGE_SIZE = 50;
const MAX_TIMELINES = 5;
const STATE_ORDER = [...STATES.keys()];

/** @type {Overview | null} */
let overview = null;
const view = { search: "", state: "", page: 0, open: new Set() };

/**
 * @param {string} label
 * @param {string} value
 * @param {string} caption
 * @param {Node | null} chart
 */
function totalCard(label, value, caption, chart) {
  return element("div.card", element("h2", label), element("b", value), element("p.faint", caption), chart);
}

/**
 * @param {App[]} apps
 * @returns {{ kind: string, size: number, title: string }[]}
 */
function countByState(apps) {
  return [...STATES].map(([kind, word]) => {
    const size = apps.filter((app) => app.state === kind).length;
    return { kind, size, title: `${number(size)} ${word}` };
  });
}

/** @param {Overview} overview */
function totals({ apps, at, leader }) {
  const revisions = apps.flatMap((app) => app.revisions);
  const requests = history(revisions);
  /** @param {"running" | "held" | "readyPods" | "desiredPods"} field */
  const all = (field) => sum(revisions, (revision) => revision[field]);
  const up = apps.filter((app) =>
    app.revisions.some(({ readyPods, dozingPods }) => readyPods > dozingPods),
  ).length;
  const dozing = freed(revisions);
  const saved = sum(apps, (app) => app.savedPodSeconds);
  const open = `${number(all("running"))} running, ${number(all("held"))} held`;
  const missing = Math.max(0, all("desiredPods") - all("readyPods"));
  const readiness = bar([
    { kind: "Awake", size: all("readyPods"), title: "ready" },
    { kind: "Starting", size: missing, title: "on their way" },
  ]);
  const period = `${duration(saved)} of sleep over all apps, in the last ${since(leader.since, at)}`;
  return [
    totalCard("Apps awake", number(up), `of ${count(apps.length, "app")}`, bar(countByState(apps))),
    totalCard("Requests a second", rate(requests), open, sparkline(requests)),
    totalCard("Pods ready", number(all("readyPods")), `of ${number(all("desiredPods"))} wanted`, readiness),
    totalCard("Pod-hours saved", number(saved / 3600), period, dozing ? element("p", dozing) : null),
  ];
}

/** @param {Overview} overview */
function drawApps({ apps, at }) {
  const found = apps.filter((app) => `${app.namespace}/${app.name}`.includes(view.search));
  const chips = countByState(found)
    .filter(({ kind, size }) => size > 0 || kind === view.state)
    .map(({ kind, title }) =>
      set(element(`button.state.${kind}`, title), {
        "data-state": kind,
        "aria-pressed": kind === view.state,
      }),
    );
  update(byId("states"), chips);

  const listed = found.filter((app) => !view.state || app.state === view.state);
  listed.sort((a, b) => STATE_ORDER.indexOf(a.state) - STATE_ORDER.indexOf(b.state));
  const pages = Math.max(1, Math.ceil(listed.length / PAGE_SIZE));
  view.page = Math.max(0, Math.min(view.page, pages - 1));
  const first = view.page * PAGE_SIZE;
  const shown = listed.slice(first, first + PAGE_SIZE);
  update(
    byId("rows"),
    shown.flatMap((app) => rows(app, view.open.has(app.uid), at)),
  );

  /** @type {(label: string, step: number) => HTMLElement} */
  const pageButton = (label, step) => {
    const button = set(element("button", label), { "data-page-step": step });
    button.toggleAttribute("disabled", view.page + step < 0 || view.page + step >= pages);
    return button;
  };
  const range = element("span.faint", `${first + 1}–${first + shown.length} of ${number(listed.length)}`);
  const none = element("span.faint", apps.length > 0 ? "No app matches." : "There are no apps yet.");
  update(
    byId("pages"),
    pages > 1 ? [pageButton("Previous", -1), range, pageButton("Next", 1)] : shown.length ? [] : [none],
  );
}

/** @param {Overview} overview */
function timelines({ apps, at }) {
  const starts = apps
    .flatMap((app) => app.revisions)
    .flatMap(({ name, coldStart }) => (coldStart ? [{ name, coldStart }] : []))
    .sort((a, b) => Date.parse(b.coldStart.began) - Date.parse(a.coldStart.began));
  const latest = starts.slice(0, MAX_TIMELINES).map(({ name, coldStart }) => timeline(coldStart, name, at));
  return latest.length > 0 ? latest : [element("p.faint", "Nothing has been woken yet.")];
}

function draw() {
  if (!overview) return;
  update(byId("totals"), totals(overview));
  drawApps(overview);
  update(byId("timelines"), timelines(overview));
}

/**
 * @param {"live" | "degraded"} health
 * @param {string} text
 */
function showConnection(health, text) {
  byId("connection").className = health;
  update(byId("connection"), [document.createTextNode(text)]);
}

async function refresh() {
  const response = await fetch("overview.json", { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  if (!response.ok) throw new Error(await response.text());
  overview = /** @type {Overview} */ (await response.json());
  draw();
  const { gateways, silentGateways } = overview.leader;
  if (silentGateways > 0)
    showConnection("degraded", `${silentGateways} of ${count(gateways, "gateway")} silent`);
  else showConnection("live", `Live from ${count(gateways, "gateway")}`);
}

async function poll() {
  if (!document.hidden || !overview) {
    await refresh().catch((error) => showConnection("degraded", `Out of date: ${error.message}`));
  }
  setTimeout(poll, POLL_INTERVAL_MS);
}

byId("search").addEventListener("input", ({ target }) => {
  view.search = /** @type {HTMLInputElement} */ (target).value.trim().toLowerCase();
  view.page = 0;
  draw();
});

byId("apps").addEventListener("click", ({ target }) => {
  const button = /** @type {Element} */ (target).closest("button");
  if (!button) return;
  const { open, state, pageStep } = button.dataset;
  if (open) {
    if (view.open.has(open)) view.open.delete(open);
    else view.open.add(open);
  }
  if (state) {
    view.state = state === view.state ? "" : state;
    view.page = 0;
  }
  if (pageStep) view.page += Number(pageStep);
  draw();
  // `update` replaces a button whose attributes have changed, so the new one must be given the focus.
  const selector = open ? `[data-open="${CSS.escape(open)}"]` : `[data-state="${state}"]`;
  /** @type {HTMLElement | null} */ (document.querySelector(selector))?.focus();
});

poll();
