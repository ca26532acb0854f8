// The cards at the top of the page, and the latest cold starts.

import { countByState } from "./apps.js";
import { bar, freed, history, rate, sparkline, timeline } from "./charts.js";
import { count, duration, element, number, since, sum } from "./elements.js";

const MAX_TIMELINES = 5;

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
 * @param {Overview} overview
 * @param {Routes | null} routes
 */
export function totals({ apps, at, leader }, routes) {
  const revisions = apps.flatMap((app) => app.revisions);
  // Only the routes' figure has the requests for back ends that Tidegate does not scale.
  const requests = history(routes?.fromLeader ? [routes] : apps);
  /** @param {"running" | "held" | "readyPods" | "desiredPods"} field */
  const all = (field) => sum(revisions, (revision) => revision[field]);
  const up = apps.filter((app) =>
    app.revisions.some(({ readyPods, dozingPods }) => readyPods > dozingPods),
  ).length;
  const dozing = freed(revisions);
  const open = `${number(all("running"))} running, ${number(all("held"))} held`;
  const missing = Math.max(0, all("desiredPods") - all("readyPods"));
  const readiness = bar([
    { kind: "Awake", size: all("readyPods"), title: "ready" },
    { kind: "Starting", size: missing, title: "on their way" },
  ]);
  const saved = sum(apps, (app) => app.lastDay.savedPodSeconds);
  const starts = count(
    sum(apps, (app) => app.lastDay.coldStarts),
    "cold start",
  );
  const began = Date.parse(leader.historySince) > 0 ? leader.historySince : leader.since;
  const period = `${duration(saved)} of sleep and ${starts}, in the last ${since(began, at)}`;
  return [
    totalCard("Apps awake", number(up), `of ${count(apps.length, "app")}`, bar(countByState(apps))),
    totalCard("Requests a second", rate(requests), open, sparkline(requests)),
    totalCard("Pods ready", number(all("readyPods")), `of ${number(all("desiredPods"))} wanted`, readiness),
    totalCard("Pod-hours saved", number(saved / 3600), period, dozing ? element("p", dozing) : null),
  ];
}

/** @param {Overview} overview */
export function timelines({ apps, at }) {
  const starts = apps
    .flatMap(({ namespace, revisions }) =>
      revisions.flatMap(({ name, coldStart }) =>
        coldStart ? [{ title: `${namespace}/${name}`, coldStart }] : [],
      ),
    )
    .sort((a, b) => Date.parse(b.coldStart.began) - Date.parse(a.coldStart.began));
  const latest = starts.slice(0, MAX_TIMELINES).map(({ title, coldStart }) => timeline(coldStart, title, at));
  return latest.length > 0 ? latest : [element("p.faint", "Nothing has been woken yet.")];
}
