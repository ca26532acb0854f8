// What overview.json holds. scaler/core/src/overview/types.rs explains the fields.

interface Overview {
  at: string;
  leader: { since: string; gateways: number; silentGateways: number };
  apps: App[];
}

interface App {
  namespace: string;
  name: string;
  uid: string;
  url: string | null;
  state: string;
  reasons: Reason[];
  revisions: Revision[];
  savedPodSeconds: number;
}

interface Revision {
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
  requests: number[];
  errors: number;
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
