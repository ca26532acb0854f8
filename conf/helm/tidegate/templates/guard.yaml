{{- /* Two controllers would undo each other's writes. The scaler makes the same check when it starts. */ -}}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
  {{- $labels := .metadata.labels | default dict }}
  {{- $isKnative := eq (get $labels "app.kubernetes.io/name") "knative-serving" }}
  {{- $isController := has (get $labels "app.kubernetes.io/component") (list "controller" "autoscaler" "autoscaler-hpa") }}
  {{- if and $isKnative $isController (gt (int .spec.replicas) 0) }}
    {{- $fact := printf "Knative is running as Deployment %s/%s" .metadata.namespace .metadata.name }}
    {{- fail (printf "%s, and would fight Tidegate over every Service. Stop it first: see docs/guides/migrating.md." $fact) }}
  {{- end }}
{{- end }}
