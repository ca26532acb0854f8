// The charts: sparklines of traffic, stacked bars, pods and cold-start timelines.

import { count, duration, element, number, set, since, sum } from "./elements.js";

const HISTORY_SECONDS = 60;
/** A rate is the mean over this many seconds. */
const RATE_WINDOW_SECONDS = 10;
const MAX_POD_DOTS = 8;

/**
 * The requests of each second, over all these.
 * @param {Traffic[]} all
 */
export function history(all) {
  return Array.from({ length: HISTORY_SECONDS }, (_, second) =>
    sum(all, ({ requests }) => requests?.[second] ?? 0),
  );
}

/**
 * A sparkline with its rate, and the last minute's errors if there were any.
 * @param {Traffic} counts
 */
export function traffic(counts) {
  const [requests, errors] = [history([counts]), counts.errors ?? 0];
  return element(
    "div.traffic",
    sparkline(requests),
    requests.some(Boolean) && rate(requests),
    errors > 0 && element("span.fault", `${count(errors, "error")} in the last minute`),
  );
}

/** @param {number[]} requests */
export function rate(requests) {
  return number(sum(requests.slice(-RATE_WINDOW_SECONDS), (value) => value) / RATE_WINDOW_SECONDS);
}

/** @param {number[]} requests */
export function sparkline(requests) {
  /** @param {string} tag */
  const shape = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const peak = Math.max(2, ...requests);
  const line = requests
    .map((value, second) => `${second},${(19 - (value / peak) * 18).toFixed(1)}`)
    .join(" ");
  const chart = set(shape("svg"), {
    class: requests.some(Boolean) ? "sparkline" : "sparkline flat",
    viewBox: `0 0 ${HISTORY_SECONDS - 1} 20`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  chart.append(
    set(shape("polygon"), { points: `0,20 ${line} ${HISTORY_SECONDS - 1},20` }),
    set(shape("polyline"), { points: line }),
  );
  return chart;
}

/** @param {{ kind: string, size: number, title: string }[]} parts `kind` is the class that colours it. */
export function bar(parts) {
  const total = sum(parts, (part) => part.size);
  const segments = parts
    .filter((part) => part.size > 0)
    .map(({ kind, size, title }) => {
      const segment = set(element("i"), { class: kind, title });
      segment.style.flexGrow = ((100 * size) / total).toFixed(1);
      return segment;
    });
  return element("div.bar", ...segments);
}

/** @param {Revision[]} revisions */
export function pods(revisions) {
  const ready = sum(revisions, (revision) => revision.readyPods);
  const desired = sum(revisions, (revision) => revision.desiredPods);
  const reserved = sum(revisions, (revision) => revision.reservedPods);
  const paged = sum(revisions, (revision) => revision.freedMemoryBytes);
  const dots = Array.from({ length: Math.min(MAX_POD_DOTS, Math.max(ready, desired)) }, (_, index) =>
    element(index < ready ? "i.up" : "i"),
  );
  return element(
    "span.pods",
    element(ready + desired > 0 ? "span" : "span.faint", `${ready}/${desired}`),
    ...dots,
    reserved > 0 && element("span.faint", `+${reserved} reserved`),
    paged > 0 && element("span.faint", `${mebibytes(paged)} freed`),
  );
}

/**
 * What the dozing pods of these Revisions have freed, or null if none dozes.
 * @param {Revision[]} revisions
 */
export function freed(revisions) {
  const dozing = sum(revisions, (revision) => revision.dozingPods);
  const paged = sum(revisions, (revision) => revision.freedMemoryBytes);
  const memory = sum(revisions, (revision) => revision.freedMemoryRequestBytes);
  const cpu = sum(revisions, (revision) => revision.freedCpuRequestMillicores);
  const requests = cpu + memory > 0 ? `, and requests of ${number(cpu)}m CPU and ${mebibytes(memory)}` : "";
  return dozing > 0 ? `${number(dozing)} dozing: ${mebibytes(paged)} freed${requests}` : null;
}

/** @param {number} bytes */
function mebibytes(bytes) {
  return `${number(Math.round(bytes / 2 ** 20))} MiB`;
}

/**
 * @param {ColdStart} start
 * @param {string} title
 * @param {string} now
 */
export function timeline(start, title, now) {
  const total = sum(start.phases, (phase) => phase.seconds);
  const outcome = { ready: duration(total), failed: "failed", abandoned: "called off", open: "under way" };
  const segments = start.phases.map(({ phase, seconds }) => ({
    kind: phase,
    size: seconds,
    title: `${phase.replace("_", " ")} ${duration(seconds)}`,
  }));
  return element(
    "div.timeline",
    element(
      "div.heading",
      element("b", title),
      element(`b.${start.ending}`, outcome[start.ending ?? "open"]),
    ),
    element("p.faint", `${since(start.began, now)} ago, by ${start.cause}`),
    bar(segments),
    element(
      "p.legend",
      ...segments.map((segment) =>
        element("span", set(element("i"), { class: segment.kind }), segment.title),
      ),
    ),
  );
}
