{{- /* `--set settings.a.b=c` gives nested maps, which stand for the key `a.b`. */ -}}
{{- $settings := omit .Values.settings "logging" "kubernetes" | deepCopy }}
{{- range $group, $members := pick .Values.settings "logging" "kubernetes" }}
  {{- range $name, $value := $members }}
    {{- $key := printf "%s.%s" $group $name }}
    {{- $dotted := index $settings $key }}
    {{- if kindIs "invalid" $dotted }}
      {{- $_ := set $settings $key $value }}
    {{- else if and (not (kindIs "invalid" $value)) (ne (toString $value) (toString $dotted)) }}
      {{- $advice := printf "Remove one, or override the dotted key with --set 'settings.%s\\.%s=%v'." $group $name $value }}
      {{- fail (printf "The setting %s is %v as a dotted key and %v as nested keys. %s" $key $dotted $value $advice) }}
    {{- end }}
  {{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate-settings
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
data:
  settings.yaml: |
    {{- merge $settings (dict "domain" .Values.domain) | toYaml | nindent 4 }}
---
# The leading scaler copies the settings here once they are accepted. New pods use the copy while later ones are refused.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate-last-good-settings
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
---
# The leading scaler keeps the last day's savings and cold starts here, for the next leader.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate-history
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
