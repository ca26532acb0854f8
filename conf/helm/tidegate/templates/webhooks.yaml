apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tidegate
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
webhooks:
  {{- include "tidegate.webhook" (list . "default") | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: tidegate
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
webhooks:
  {{- include "tidegate.webhook" (list . "validate") | nindent 2 }}
