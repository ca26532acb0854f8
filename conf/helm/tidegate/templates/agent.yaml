{{- $agent := .Values.agent | default dict }}
{{- if $agent.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidegate-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.agentLabels" . | nindent 4 }}
---
# The agent changes nothing in the cluster. RBAC cannot limit a watch to one node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-agent
  labels:
    {{- include "tidegate.agentLabels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidegate-agent
  labels:
    {{- include "tidegate.agentLabels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tidegate-agent
subjects:
  - kind: ServiceAccount
    name: tidegate-agent
    namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tidegate-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidegate.agentLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "tidegate.agentLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tidegate.agentLabels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: tidegate-agent
      enableServiceLinks: false
      # The files of the cgroups belong to root. As their owner, the agent needs no capability to write them.
      securityContext:
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
        {{- with $agent.seLinuxOptions }}
        seLinuxOptions:
          {{- toYaml . | nindent 10 }}
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- merge (dict) ($agent.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with $agent.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          {{- include "tidegate.container" . | nindent 10 }}
          args:
            - agent
            - --cgroup-root=/host/cgroup
            - --rate={{ $agent.rate | default "32Mi" }}
            - --admin-listen={{ .Values.bindAddress }}:9092
            - --log-format={{ .Values.logFormat }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: admin, containerPort: 9092}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- $agent.resources | default (dict "requests" (dict "cpu" "10m" "memory" "16Mi")) | toYaml | nindent 12 }}
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
      volumes:
        - name: cgroup
          hostPath:
            path: {{ $agent.cgroupPath | default "/sys/fs/cgroup" | quote }}
            type: Directory
{{- end }}
