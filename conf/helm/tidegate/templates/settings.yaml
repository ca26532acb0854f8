apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate-settings
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
data:
  settings.yaml: |
    {{- merge (deepCopy .Values.settings) (dict "domain" .Values.domain) | toYaml | nindent 4 }}
