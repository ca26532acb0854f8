# A stopped Service answers 503, and no request wakes it.
#
#   tidegate run conf/examples/stopped.yaml
#   curl -i http://archive.default.localhost:8080
#
# Remove the annotation while it runs to resume it.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: archive
  annotations:
    serving.knative.dev/stopped: "true"
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, again]
