# An app that sleeps until it is asked for, and again a few seconds later.
#
#   tidegate run conf/examples/hello.yaml
#   curl http://hello.default.localhost:8080
#
# Change TARGET while it runs: the next answer comes from a new Revision.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: hello
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/initial-scale: "0"
        autoscaling.knative.dev/window: 10s
    spec:
      containers:
        - image: tidegate # Only a cluster uses the image.
          command: [tidegate, hello]
          env:
            - name: TARGET
              value: World
