{{- define "tidegate.monitoringMetadata" -}}
name: tidegate
namespace: {{ .Release.Namespace }}
labels:
  {{- include "tidegate.labels" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tidegate.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tidegate.labels" . | nindent 6 }}
  # The label `namespace` is to be the app's, and not that of Tidegate's pod.
  podMetricsEndpoints:
    - {port: admin, honorLabels: true}
    - {port: scaler-admin, honorLabels: true}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tidegate.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.grafana }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate-grafana
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  tidegate.json: |
    {{- .Files.Get "files/grafana.json" | nindent 4 }}
{{- end }}
