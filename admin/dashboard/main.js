// Fetches the overview, keeps what the reader has chosen, and draws the page from the two.

import { rows, STATES } from "./apps.js";
import { bar, history, rate, sparkline, timeline } from "./charts.js";
import { byId, count, duration, element, number, set, since, sum, update } from "./elements.js";

const POLL_MS = 2000;
const PATIENCE_MS = 15000;
/** Only one page of rows exists at a time, however many apps there are. */
const PAGE = 50;
const MOST_STARTS = 5;
const RANKS = [...STATES.keys()];

/** @type {Overview | null} */
let overview = null;
const choice = { search: "", state: "", page: 0, open: new Set() };

/**
 * @param {string} label
 * @param {string} value
 * @param {string} remark
 * @param {Node | null} picture
 */
function total(label, value, remark, picture) {
  return element("div.card", element("h2", label), element("b", value), element("p.faint", remark), picture);
}

/**
 * @param {App[]} apps
 * @returns {{ kind: string, size: number, title: string }[]}
 */
function census(apps) {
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
  const up = apps.filter((app) => app.revisions.some((revision) => revision.readyPods > 0)).length;
  const saved = sum(apps, (app) => app.savedPodSeconds);
  const open = `${number(all("running"))} running, ${number(all("held"))} held`;
  const missing = Math.max(0, all("desiredPods") - all("readyPods"));
  const readiness = bar([
    { kind: "Awake", size: all("readyPods"), title: "ready" },
    { kind: "Starting", size: missing, title: "on their way" },
  ]);
  const period = `${duration(saved)} of sleep over all apps, in the last ${since(leader.since, at)}`;
  return [
    total("Apps awake", number(up), `of ${count(apps.length, "app")}`, bar(census(apps))),
    total("Requests a second", rate(requests), open, sparkline(requests)),
    total("Pods ready", number(all("readyPods")), `of ${number(all("desiredPods"))} wanted`, readiness),
    total("Pod-hours saved", number(saved / 3600), period, null),
  ];
}

/** @param {Overview} overview */
function drawApps({ apps, at }) {
  const found = apps.filter((app) => `${app.namespace}/${app.name}`.includes(choice.search));
  const chips = census(found)
    .filter(({ kind, size }) => size > 0 || kind === choice.state)
    .map(({ kind, title }) =>
      set(element(`button.state.${kind}`, title), {
        "data-state": kind,
        "aria-pressed": kind === choice.state,
      }),
    );
  update(byId("states"), chips);

  const listed = found.filter((app) => !choice.state || app.state === choice.state);
  listed.sort((a, b) => RANKS.indexOf(a.state) - RANKS.indexOf(b.state));
  const pages = Math.max(1, Math.ceil(listed.length / PAGE));
  choice.page = Math.max(0, Math.min(choice.page, pages - 1));
  const first = choice.page * PAGE;
  const shown = listed.slice(first, first + PAGE);
  update(
    byId("rows"),
    shown.flatMap((app) => rows(app, choice.open.has(app.uid), at)),
  );

  /** @type {(label: string, step: number) => HTMLElement} */
  const turn = (label, step) => {
    const button = set(element("button", label), { "data-turn": step });
    button.toggleAttribute("disabled", choice.page + step < 0 || choice.page + step >= pages);
    return button;
  };
  const range = element("span.faint", `${first + 1}–${first + shown.length} of ${number(listed.length)}`);
  const none = element("span.faint", apps.length > 0 ? "No app matches." : "There are no apps yet.");
  update(
    byId("pages"),
    pages > 1 ? [turn("Previous", -1), range, turn("Next", 1)] : shown.length ? [] : [none],
  );
}

/** @param {Overview} overview */
function timelines({ apps, at }) {
  const starts = apps
    .flatMap((app) => app.revisions)
    .flatMap(({ name, coldStart }) => (coldStart ? [{ name, coldStart }] : []))
    .sort((a, b) => Date.parse(b.coldStart.began) - Date.parse(a.coldStart.began));
  const latest = starts.slice(0, MOST_STARTS).map(({ name, coldStart }) => timeline(coldStart, name, at));
  return latest.length > 0 ? latest : [element("p.faint", "Nothing has been woken yet.")];
}

function draw() {
  if (!overview) return;
  update(byId("totals"), totals(overview));
  drawApps(overview);
  update(byId("timelines"), timelines(overview));
}

/**
 * @param {"live" | "troubled"} health
 * @param {string} text
 */
function announce(health, text) {
  byId("connection").className = health;
  update(byId("connection"), [document.createTextNode(text)]);
}

async function refresh() {
  const response = await fetch("overview.json", { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text());
  overview = /** @type {Overview} */ (await response.json());
  draw();
  const { gateways, silentGateways } = overview.leader;
  if (silentGateways > 0) announce("troubled", `${silentGateways} of ${count(gateways, "gateway")} silent`);
  else announce("live", `Live from ${count(gateways, "gateway")}`);
}

async function poll() {
  if (!document.hidden || !overview) {
    await refresh().catch((error) => announce("troubled", `Out of date: ${error.message}`));
  }
  setTimeout(poll, POLL_MS);
}

byId("search").addEventListener("input", ({ target }) => {
  choice.search = /** @type {HTMLInputElement} */ (target).value.trim().toLowerCase();
  choice.page = 0;
  draw();
});

byId("apps").addEventListener("click", ({ target }) => {
  const button = /** @type {Element} */ (target).closest("button");
  if (!button) return;
  const { open, state, turn } = button.dataset;
  if (open && !choice.open.delete(open)) choice.open.add(open);
  if (state) Object.assign(choice, { state: state === choice.state ? "" : state, page: 0 });
  if (turn) choice.page += Number(turn);
  draw();
  // A button whose state has changed was made anew.
  const same = open ? `[data-open="${CSS.escape(open)}"]` : `[data-state="${state}"]`;
  /** @type {HTMLElement | null} */ (document.querySelector(same))?.focus();
});

poll();
