# What KServe's controller expects of Knative, beside its API. See docs/guides/models.md.
apiVersion: v1
kind: Namespace
metadata:
  name: knative-serving
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: config-autoscaler
  namespace: knative-serving
data:
  # This is the only key that KServe reads. Keep it equal to Tidegate's setting of the same name.
  allow-zero-initial-scale: "true"
