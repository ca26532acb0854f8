// The table of routes: a row for each host of each object, with its rules and faults.

import { traffic } from "./charts.js";
import { byId, duration, element, number, set, update } from "./elements.js";
import { Pager, searchText } from "./list.js";

/** A host with more rules shows these, the failing ones first, and says how many more it has. */
const MAX_RULES = 12;
/** The same limit as that of the alert. */
const EXPIRY_WARNING_SECONDS = 14 * 86400;
const KIND_NAMES = new Map([
  ["Service", "Knative Service"],
  ["KubernetesService", "Kubernetes Service"],
]);

/** @type {Routes | null} */
let latest = null;
const pager = new Pager(byId("route-pages"), () => drawRoutes());

byId("route-search").addEventListener("input", () => {
  pager.page = 0;
  drawRoutes();
});

export function drawRoutes(routes = latest) {
  latest = routes;
  if (!routes) return;
  const search = searchText(byId("route-search"));
  const find = (/** @type {string} */ text) =>
    routes.routes.flatMap((route) => hostsOf(route, text).map((host) => ({ route, host })));
  // People paste whole URLs. A slash alone does not make one, since it also joins a namespace and a name.
  const hostName = /^\w+:\/\/([^/:?#]*)|^([^/:?#]*\.[^/:?#]*)/.exec(search);
  let entries = find(hostName?.[1] ?? hostName?.[2] ?? search);
  if (hostName && entries.length === 0) entries = find("*").filter(({ host }) => host?.host === "*");
  entries.sort((a, b) => sortKey(a).localeCompare(sortKey(b)));
  const shown = pager.show(
    entries,
    routes.routes.length > 0 ? "No route has such a host." : "There are no routes yet.",
  );
  update(
    byId("route-rows"),
    shown.flatMap(({ route, host }) => rows(route, host, routes.at)),
  );
}

/**
 * What is not served comes first, and a canary stays beside its main Ingress.
 * @param {{route: Route, host: Host | null}} entry
 */
function sortKey({ route, host }) {
  return host?.host ?? (route.canary ? route.missingHosts.join() : "");
}

/**
 * The hosts to show, or one null for names that the object has no rule for. Cluster-local names are left out beside a
 * public one, unless only they are found.
 * @param {Route} route
 * @param {string} search
 */
function hostsOf({ namespace, name, hosts, missingHosts }, search) {
  const isNamed = `${namespace}/${name}`.includes(search);
  const isFound = (/** @type {string} */ host) =>
    host.includes(search) || (host.startsWith("*.") && search.endsWith(host.slice(1)));
  const found = hosts.filter(({ host }) => isNamed || isFound(host));
  if (found.length === 0) return isNamed || missingHosts.some(isFound) ? [null] : [];
  const outside = found.filter((host) => !host.clusterLocal);
  return outside.length > 0 ? outside : found;
}

/**
 * @param {Route} route
 * @param {Host | null} host
 * @param {string} now
 */
function rows({ kind, namespace, name, hosts, missingHosts, faults, canary }, host, now) {
  const address = host ? host.host + (host.port ? `:${host.port}` : "") : missingHosts.join(", ");
  const withoutRules = canary
    ? element("p.faint", "A canary, in the rules of its main Ingress")
    : element("p.fault", "Not served");
  const row = element(
    "tr.route",
    element(
      "td",
      element("b", address),
      host?.clusterLocal === true && element("p.faint", "cluster-local"),
      certificate(host, now),
    ),
    element("td", `${namespace}/${name}`, element("p.faint", KIND_NAMES.get(kind) ?? kind)),
    element("td", host ? rules(host, namespace) : withoutRules),
    element("td", host && traffic(host)),
  );
  const hasOtherHosts = hosts.some((other) => !other.clusterLocal && other.host !== host?.host);
  const scope = hasOtherHosts ? `On some or all hosts of ${name}: ` : "";
  const items = faults.map((fault) => element("li.fault", scope + fault));
  const details = element(
    "tr.detail",
    set(element("td", element("div", element("ul", ...items))), { colspan: 4 }),
  );
  return faults.length > 0 ? [row, details] : [row];
}

/**
 * @param {Host | null} host
 * @param {string} now
 */
function certificate(host, now) {
  if (!host?.certificate) return null;
  const { source, expires, coversHost } = host.certificate;
  const left = expires - Date.parse(now) / 1000;
  const expiry = left < 0 ? `expired ${duration(-left)} ago` : `${duration(Math.round(left))} left`;
  const isFine = coversHost && left > EXPIRY_WARNING_SECONDS;
  return element(
    isFine ? "p.faint" : "p.fault",
    `${source}, ${expiry}${coversHost ? "" : ", for other hosts"}`,
  );
}

/**
 * @param {Host} host
 * @param {string} namespace
 */
function rules({ rules, tcp }, namespace) {
  const byUrgency = [...rules].sort((a, b) => Number(isFailing(b)) - Number(isFailing(a)));
  const entries = (rules.length > MAX_RULES ? byUrgency : rules)
    .slice(0, MAX_RULES)
    .flatMap(({ path, conditions, backends, shadowed }) => [
      element(
        "dt",
        element("code", tcp ? "TCP" : path),
        ...conditions.map((text) => element("p.faint", text)),
      ),
      shadowed
        ? element("dd", element("p.fault", "Shadowed by another rule with the same conditions"))
        : element("dd", ...backends.map((backend) => destination(backend, namespace))),
    ]);
  const more = rules.length - MAX_RULES;
  return element(
    "div",
    element("dl", ...entries),
    more > 0 && element("p.faint", `and ${number(more)} more`),
  );
}

/** @param {Rule} rule */
function isFailing({ backends, shadowed }) {
  return (
    shadowed || backends.some(({ answer, unreachable }) => unreachable > 0 || (answer?.status ?? 0) >= 500)
  );
}

/**
 * @param {Backend} backend
 * @param {string} routeNamespace
 */
function destination(
  { basisPoints, tag, namespace, service, revision, ready, unreachable, starting, answer, plugins },
  routeNamespace,
) {
  const share = tag
    ? `tag ${tag}`
    : basisPoints !== null && basisPoints < 10000
      ? `${basisPoints / 100}%`
      : "";
  const name = service && `${namespace === routeNamespace ? "" : `${namespace}/`}${revision || service}`;
  let state = element("span.state.Asleep", service ? "asleep" : "a plugin answers");
  if (answer)
    state = element(
      `span.state.${answer.reason === "Stopped" || answer.status < 400 ? "Stopped" : "Failing"}`,
      `${answer.status} ${answer.reason}`,
    );
  else if (unreachable > 0)
    state = element("span.state.Failing", `${number(unreachable)} of ${number(ready)} unreachable`);
  else if (ready > 0) state = element("span.state.Awake", `${number(ready)} ready`);
  else if (starting > 0) state = element("span.state.Starting", "starting");
  const names = plugins.map((plugin) => plugin.object ?? plugin.type).join(", ");
  return element(
    "p",
    `${share} ${name} `.trimStart(),
    state,
    names !== "" && element("span.faint", ` via ${names}`),
  );
}
