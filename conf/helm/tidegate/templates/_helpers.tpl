{{/* Names are fixed: a cluster has one Tidegate, whose parts find one another by them. */}}

{{- define "tidegate.labels" -}}
app.kubernetes.io/name: tidegate
{{- end }}

{{- define "tidegate.agentLabels" -}}
app.kubernetes.io/name: tidegate-agent
{{- end }}

{{/* `helm upgrade --reuse-values` ignores values.yaml, so a value that an earlier chart lacked needs a default here too. */}}
{{- define "tidegate.webhookPort" -}}
{{ .Values.webhookPort | default 8443 }}
{{- end }}

{{/* What all containers have in common. */}}
{{- define "tidegate.container" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* One webhook. Takes the chart's context and the path that the scaler serves it at. */}}
{{- define "tidegate.webhook" -}}
{{- $namespace := (index . 0).Release.Namespace -}}
- name: {{ index . 1 }}.tidegate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  # The controller applies the same rules again, so an outage need not block anyone's deploy.
  failurePolicy: Ignore
  timeoutSeconds: 5
  # The scalers fill in caBundle.
  clientConfig:
    service:
      name: tidegate-webhook
      namespace: {{ $namespace }}
      path: /{{ index . 1 }}
  rules:
    - apiGroups: [serving.knative.dev]
      apiVersions: [v1, v1beta1]
      resources: [services, configurations, revisions, routes, domainmappings]
      operations: [CREATE, UPDATE]
    {{- if eq (index . 1) "validate" }}
    - apiGroups: [tidegate.dev]
      apiVersions: [v1]
      resources: [plugins]
      operations: [CREATE, UPDATE]
    {{- end }}
  # What the scalers write is admitted already, and keeps the authors that it inherits.
  # Their dry runs do come here: that is how they learn whether the API server can reach the webhook.
  matchConditions:
    - name: not-from-a-scaler
      expression: >-
        request.userInfo.username != "system:serviceaccount:{{ $namespace }}:tidegate"
        || (has(request.dryRun) && request.dryRun)
{{- end }}
