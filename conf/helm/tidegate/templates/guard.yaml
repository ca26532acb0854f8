{{- /* Two controllers would undo each other's writes. The scaler makes the same check when it starts. */ -}}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
  {{- $labels := .metadata.labels | default dict }}
  {{- $isKnative := eq (get $labels "app.kubernetes.io/name") "knative-serving" }}
  {{- $isController := eq (get $labels "app.kubernetes.io/component") "controller" }}
  {{- if and $isKnative $isController (gt (int .spec.replicas) 0) }}
    {{- $fact := printf "Knative's controller is running as Deployment %s/%s" .metadata.namespace .metadata.name }}
    {{- fail (printf "%s, and would fight Tidegate over every Service. Remove it first: see docs/install.md." $fact) }}
  {{- end }}
{{- end }}
