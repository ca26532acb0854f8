# Three instances that are replaced one at a time, as on a node with no GPU to spare.
#
#   tidegate run conf/examples/rollout.yaml
#   while sleep 0.2; do curl http://model.default.localhost:8080; done
#
# Change TARGET while it runs, and watch the answers change over ten seconds.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: model
  annotations:
    serving.knative.dev/rollout-duration: 10s
    tidegate.dev/rollout-surge: "0"
    tidegate.dev/rollback-error-rate: 5%
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/min-scale: "3"
    spec:
      containers:
        - image: tidegate # Only a cluster uses the image.
          command: [tidegate, hello]
          env:
            - name: TARGET
              value: version 1
