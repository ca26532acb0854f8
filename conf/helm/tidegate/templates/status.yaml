{{- with .Values.statusReaders }}
# Lets `tidegate status` and `why` ask for live figures. They are told only of apps whose UIDs they name.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidegate-status
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "tidegate.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tidegate-status
subjects:
  {{- toYaml . | nindent 2 }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidegate-status
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:tidegate-webhook:443"]
    verbs: [get]
