# In place of no instance, an idle gallery keeps a small one, so that its first visitor does not wait.
#
#   tidegate run conf/examples/reserved.yaml
#   curl http://gallery.default.localhost:8080
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: gallery
spec:
  template:
    metadata:
      annotations:
        knative.aliyun.com/reserve-instance: enable
        autoscaling.knative.dev/window: 10s
        # In a cluster:
        # tidegate.dev/reserved-cpu: 10m
        # tidegate.dev/reserved-memory: 32Mi
        # tidegate.dev/reserved-node-selector: pool=spot
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello]
