image:
  repository: tidegate
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
# How long a new pod must be ready before an old one goes, for a load balancer that is slow to take it in.
minReadySeconds: 0

# Services answer at <name>.<namespace>.<domain>.
domain: localhost

# The cluster-wide settings, which are reloaded live. docs/reference/settings.md lists them.
settings: {}

service:
  type: LoadBalancer
  annotations: {}
  # Local keeps the clients' addresses. See docs/guides/platforms.md.
  externalTrafficPolicy: ""
  # 0 lets Kubernetes choose.
  nodePorts: {http: 0, https: 0}
  # Further fields of the Service's spec, such as loadBalancerSourceRanges.
  spec: {}

# Serves on the ports of each node that runs a pod. The namespace must then allow privileged pods.
hostPorts:
  enabled: false
  http: 80
  https: 443

ingressClass:
  # Whether Ingresses that name no class are served.
  default: false

crds:
  # Turn this off if something else manages the CustomResourceDefinitions. Uninstalling never deletes them.
  install: true

# Installs the ClusterRoles knative-serving-namespaced-*, unless they exist. Tools that render the chart without
# asking the cluster cannot tell, so turn this off there if Knative's own are to stay.
knativeRoles: true

gateway:
  # How long a pod that is leaving still accepts connections, while load balancers withdraw it.
  shutdownDelaySeconds: 5
  extraArgs: []
  # Environment variables, as on a container: the OTEL_* variables for traces, say.
  env: []
  resources:
    requests:
      cpu: 50m
      memory: 32Mi

scaler:
  # Further environment variables, as on a container: HTTPS_PROXY and NO_PROXY for image registries, say.
  env: []
  resources:
    requests:
      cpu: 20m
      memory: 32Mi

# Further resources that a Service's scale-target may name, as in rollouts.argoproj.io.
scaleTargets: []

# A pod on each node that pages dozing pods out. It needs swap on the node, and a namespace that allows privileged
# pods. See docs/guides/sleeping.md.
agent:
  enabled: false
  # The most memory that it pages out in a second.
  rate: 32Mi
  # The one folder of the node that it gets. It may be narrowed to that of the pods, such as /sys/fs/cgroup/kubepods.slice.
  cgroupPath: /sys/fs/cgroup
  # Where SELinux is enforced, it needs a type that may write to cgroups, such as {type: spc_t}.
  seLinuxOptions: {}
  nodeSelector: {}
  tolerations: []
  resources:
    requests:
      cpu: 10m
      memory: 16Mi

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # The labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  grafana: false

# Who gets live figures from `tidegate status` and `why`, for the apps that they may list.
statusReaders:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}

# "[::]" takes IPv4 and IPv6. Use 0.0.0.0 on nodes whose kernel has no IPv6.
bindAddress: "[::]"
# The pods' port for calls from the API server. A private GKE cluster's firewall allows 10250.
webhookPort: 8443
# The pods' user and group. `auto` leaves both to the platform, as OpenShift requires.
runAsUser: 65532
# text or json
logFormat: text
# A pod leaves as soon as it has drained. This covers the longest timeoutSeconds that the default settings allow.
terminationGracePeriodSeconds: 610

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
