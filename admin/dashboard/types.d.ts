// What overview.json and routes.json hold. types.rs and routes.rs in scaler/core/src/overview explain the fields.

interface Overview {
  at: string;
  leader: { since: string; historySince: string; gateways: number; silentGateways: number };
  apps: App[];
  warnings?: string[];
}

interface Traffic {
  requests?: number[];
  errors?: number;
}

interface App extends Traffic {
  namespace: string;
  name: string;
  uid: string;
  url: string | null;
  state: string;
  reasons: Reason[];
  revisions: Revision[];
  lastDay: { savedPodSeconds: number; coldStarts: number };
}

interface Revision extends Traffic {
  name: string;
  percent: number;
  tags: string[];
  state: string;
  readyPods: number;
  desiredPods: number;
  reservedPods: number;
  dozingPods: number;
  freedMemoryBytes: number;
  freedMemoryRequestBytes: number;
  freedCpuRequestMillicores: number;
  running: number;
  held: number;
  reasons: Reason[];
  coldStart: ColdStart | null;
}

interface Reason {
  kind: string;
  text: string;
}

interface ColdStart {
  began: string;
  cause: string;
  ending: "ready" | "failed" | "abandoned" | null;
  phases: { phase: string; seconds: number }[];
}

interface Routes extends Traffic {
  at: string;
  fromLeader: boolean;
  routes: Route[];
}

interface Route {
  kind: string;
  namespace: string;
  name: string;
  hosts: Host[];
  missingHosts: string[];
  canary: boolean;
  faults: string[];
}

interface Host extends Traffic {
  host: string;
  port: number | null;
  clusterLocal: boolean;
  tcp: boolean;
  certificate: { source: string; expires: number; coversHost: boolean } | null;
  rules: Rule[];
}

interface Rule {
  path: string;
  conditions: string[];
  backends: Backend[];
  shadowed: boolean;
}

interface Backend {
  basisPoints: number | null;
  tag: string | null;
  plugins: { type: string; object: string | null }[];
  namespace: string;
  service: string;
  revision: string;
  ready: number;
  unreachable: number;
  starting: number;
  answer: { status: number; reason: string } | null;
}
