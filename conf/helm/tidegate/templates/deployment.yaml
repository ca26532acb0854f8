{{- $shutdownDelay := dig "shutdownDelaySeconds" 5 .Values.gateway | int }}
{{- $setsShutdownDelay := ne $shutdownDelay 5 }}
{{- if and $setsShutdownDelay (contains "--shutdown-delay" (toString .Values.gateway.extraArgs)) }}
  {{- fail "gateway.shutdownDelaySeconds is set, so remove --shutdown-delay from gateway.extraArgs." }}
{{- end }}
{{- if and $setsShutdownDelay (gt $shutdownDelay (int .Values.terminationGracePeriodSeconds)) }}
  {{- fail "A pod would be killed before gateway.shutdownDelaySeconds has passed. Raise terminationGracePeriodSeconds." }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- with .Values.minReadySeconds }}
  minReadySeconds: {{ . }}
  {{- end }}
  strategy:
    rollingUpdate:
      {{- /* A node has room for one pod with host ports, so the old one must go first. */}}
      maxSurge: {{ ternary 0 1 .Values.hostPorts.enabled }}
      maxUnavailable: {{ ternary 1 0 .Values.hostPorts.enabled }}
  selector:
    matchLabels:
      {{- include "tidegate.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tidegate.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: gateway
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: tidegate
      # The gateway faces the internet, so only the scaler gets the token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        {{- $user := .Values.runAsUser | default 65532 }}
        {{- if ne (toString $user) "auto" }}
        runAsUser: {{ int64 $user }}
        runAsGroup: {{ int64 $user }}
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "tidegate.labels" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      initContainers:
        # As a sidecar it outlives the gateway, and goes on waking apps while that drains.
        # It has no readiness probe: trouble with the API server must not take the gateway out of service.
        - name: scaler
          restartPolicy: Always
          {{- include "tidegate.container" . | nindent 10 }}
          args:
            - scaler
            - --socket=/run/tidegate/link.sock
            - --admin-listen={{ .Values.bindAddress }}:9091
            - --webhook-listen={{ .Values.bindAddress }}:{{ include "tidegate.webhookPort" . }}
            - --peer-listen={{ .Values.bindAddress }}:9443
            - --log-format={{ .Values.logFormat }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- with .Values.scaler.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: scaler-admin, containerPort: 9091}
            - {name: webhook, containerPort: {{ include "tidegate.webhookPort" . }}}
            - {name: peers, containerPort: 9443}
          livenessProbe:
            httpGet: {path: /healthz, port: 9091}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.scaler.resources | nindent 12 }}
          volumeMounts:
            - {name: link, mountPath: /run/tidegate}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      containers:
        - name: gateway
          {{- include "tidegate.container" . | nindent 10 }}
          args:
            - gateway
            - --socket=/run/tidegate/link.sock
            - --listen={{ .Values.bindAddress }}:8080
            - --tls-listen={{ .Values.bindAddress }}:8444
            - --internal-listen={{ .Values.bindAddress }}:8081
            - --admin-listen={{ .Values.bindAddress }}:9090
            - --log-format={{ .Values.logFormat }}
            {{- if $setsShutdownDelay }}
            - --shutdown-delay={{ $shutdownDelay }}s
            {{- end }}
            {{- range .Values.gateway.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.gateway.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080{{ if .Values.hostPorts.enabled }}, hostPort: {{ .Values.hostPorts.http }}{{ end }}}
            - {name: https, containerPort: 8444{{ if .Values.hostPorts.enabled }}, hostPort: {{ .Values.hostPorts.https }}{{ end }}}
            - {name: internal, containerPort: 8081}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.gateway.resources | nindent 12 }}
          volumeMounts:
            - {name: link, mountPath: /run/tidegate, readOnly: true}
      volumes:
        - name: link
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tidegate.labels" . | nindent 6 }}
{{- end }}
