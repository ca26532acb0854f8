# An app that dozes instead of scaling to zero. Its last instance stays, so no request waits for a start.
#
#   tidegate run conf/examples/dozing.yaml
#   tidegate why notes
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: notes
spec:
  template:
    metadata:
      annotations:
        tidegate.dev/sleep: doze
        tidegate.dev/idle-timeout: 10s
        # After a week without a visit, it goes to zero after all.
        tidegate.dev/doze-for: 7d
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello]
