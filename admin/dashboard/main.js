// Polls the overview and the routes, draws the page, and says so when its data is stale.

import { drawApps } from "./apps.js";
import { byId, count, duration, element, prose, update } from "./elements.js";
import { drawRoutes } from "./routes.js";
import { timelines, totals } from "./totals.js";

const POLL_INTERVAL_MS = 2000;
const FETCH_TIMEOUT_MS = 15000;
/** A poll that has had no answer for this long counts as failed, though the answer may yet come. */
const STALE_AFTER_MS = 5000;

/** @type {Overview | null} */
let overview = null;
/** @type {Routes | null} */
let routes = null;
/** When the last poll succeeded, when the present one began, and why the last one failed. Times are the browser's. */
const polls = { succeeded: 0, began: 0, error: "" };

function draw() {
  drawRoutes(routes);
  if (!overview) return;
  update(byId("totals"), totals(overview, routes));
  drawApps(overview);
  update(byId("timelines"), timelines(overview));
  update(
    byId("warnings"),
    (overview.warnings ?? []).map((warning) => element("li", ...prose(warning))),
  );
}

function drawConnection() {
  const isOverdue = polls.began > 0 && Date.now() - polls.began > STALE_AFTER_MS;
  const error = polls.error || (isOverdue ? "Tidegate does not answer" : "");
  let [health, text] = ["", "Connecting…"];
  if (error) {
    const age = duration(Math.max(1, Math.round((Date.now() - polls.succeeded) / 1000)));
    [health, text] = ["stale", overview ? `Out of date: this is from ${age} ago. ${error}` : error];
  } else if (overview) {
    const { gateways, silentGateways } = overview.leader;
    const all = count(gateways, "gateway");
    [health, text] =
      silentGateways > 0 ? ["degraded", `${silentGateways} of ${all} silent`] : ["live", `Live from ${all}`];
  }
  document.body.classList.toggle("stale", health === "stale");
  byId("connection").className = health;
  update(byId("connection"), [document.createTextNode(text)]);
}

/** @param {string} path */
async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) }).catch(() => {
    throw new Error("Tidegate cannot be reached");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** The routes can be had while no scaler leads, so each answer is used even if the other fails. */
async function refresh() {
  polls.began = Date.now();
  const answers = await Promise.allSettled([get("overview.json"), get("routes.json")]);
  [overview, routes] = answers.map((answer, index) =>
    answer.status === "fulfilled" ? answer.value : [overview, routes][index],
  );
  polls.error = answers.find((answer) => answer.status === "rejected")?.reason.message ?? "";
  polls.began = 0;
  if (!polls.error) polls.succeeded = Date.now();
  draw();
  drawConnection();
}

async function poll() {
  try {
    if (!document.hidden || !overview) await refresh();
  } finally {
    setTimeout(poll, POLL_INTERVAL_MS);
  }
}

window.addEventListener("pageshow", draw);
setInterval(drawConnection, 1000);
poll();
