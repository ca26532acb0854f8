apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: tidegate
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: {{ .Values.ingressClass.default | quote }}
spec:
  controller: tidegate.dev/ingress-controller
