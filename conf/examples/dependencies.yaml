# A request to the store also wakes its API, which then stays up for as long as the store does.
#
#   tidegate run conf/examples/dependencies.yaml
#   curl http://store.default.localhost:8080
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: store
  annotations:
    tidegate.dev/wake-with: api
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/initial-scale: "0"
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, store]
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: api
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/initial-scale: "0"
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, API]
