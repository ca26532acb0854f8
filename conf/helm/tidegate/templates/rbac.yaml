apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidegate
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
rules:
  # Users own these; the scaler writes only their status.
  - apiGroups: [serving.knative.dev]
    resources: [services, domainmappings]
    verbs: [get, list, watch]
  - apiGroups: [serving.knative.dev]
    resources: [configurations, revisions, routes]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [serving.knative.dev]
    resources: [services/status, configurations/status, revisions/status, routes/status, domainmappings/status]
    verbs: [update]
  - apiGroups: [tidegate.dev]
    resources: [plugins]
    verbs: [list, watch]
  - apiGroups: [tidegate.dev]
    resources: [plugins/status]
    verbs: [update]
  # Some clusters ask for this before an owner reference may block deletion.
  - apiGroups: [serving.knative.dev]
    resources: [services/finalizers, configurations/finalizers, revisions/finalizers, routes/finalizers, domainmappings/finalizers]
    verbs: [update]
  - apiGroups: [networking.internal.knative.dev]
    resources: [clusterdomainclaims]
    verbs: [get, list, watch, create, update, delete]
  # To lift the finalizers that Knative left, and delete its internal objects.
  - apiGroups: [serving.knative.dev]
    resources: [routes, domainmappings]
    verbs: [patch]
  - apiGroups: [networking.internal.knative.dev]
    resources: [ingresses]
    verbs: [list, patch, delete]
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers]
    verbs: [list, delete]
  - apiGroups: [caching.internal.knative.dev]
    resources: [images]
    verbs: [list, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [get, update]
  {{- range .Values.scaleTargets }}
  {{- $parts := splitn "." 2 . }}
  - apiGroups: [{{ $parts._1 | default "" | quote }}]
    resources: [{{ $parts._0 | quote }}]
    verbs: [get, list, watch]
  - apiGroups: [{{ $parts._1 | default "" | quote }}]
    resources: [{{ printf "%s/scale" $parts._0 | quote }}]
    verbs: [get, update]
  {{- end }}
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, create, update, delete]
  # The patch pauses KEDA while a Revision is stopped.
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, patch]
  # The patch marks a pod as draining or as dozing.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  # To quote the last output of a container that has crashed.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [services/status, services/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [update]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tcproutes, tlsroutes, referencegrants, backendtlspolicies]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - gatewayclasses/status
      - gateways/status
      - gateways/finalizers
      - listenersets/status
      - httproutes/status
      - grpcroutes/status
      - tcproutes/status
      - tlsroutes/status
      - backendtlspolicies/status
    verbs: [update]
  # The chart cannot make the class tidegate, since Gateway API may be installed after it.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [create]
  # To read which release of Gateway API is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [gatewayclasses.gateway.networking.k8s.io]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # For certificates and passwords, to pin tags with a pod's pull secrets, and to name what a pod is missing.
  - apiGroups: [""]
    resources: [secrets, serviceaccounts, configmaps]
    verbs: [get]
  # Pages and authorities. Each is watched by name, which RBAC cannot know beforehand.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # Only Events tell when an image was pulled, which is one phase of a cold start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [tidegate]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidegate
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tidegate
subjects:
  - kind: ServiceAccount
    name: tidegate
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidegate
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [tidegate-settings]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [tidegate-last-good-settings]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [tidegate-history]
    verbs: [get, patch]
  # The webhook's certificates, and those from ACME, whose Secrets are named after their hosts.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tidegate]
    verbs: [get, list, watch, update]
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidegate
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tidegate
subjects:
  - kind: ServiceAccount
    name: tidegate
    namespace: {{ .Release.Namespace }}
