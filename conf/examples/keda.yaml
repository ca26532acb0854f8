# KEDA decides the scale, and is paused while the Service is stopped. It needs a cluster with KEDA: see
# docs/guides/autoscaling.md.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: worker
spec:
  template:
    metadata:
      name: worker-v1
      annotations:
        autoscaling.knative.dev/class: keda.example.com
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello]
          resources:
            requests: {cpu: 100m}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker-v1
spec:
  scaleTargetRef:
    name: worker-v1-deployment
  minReplicaCount: 1
  maxReplicaCount: 5
  triggers:
    - type: cpu
      metricType: Utilization
      metadata: {value: "70"}
