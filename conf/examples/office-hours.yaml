# Two instances in office hours, asleep when idle at night, and stopped at weekends and on holidays.
#
#   tidegate run conf/examples/office-hours.yaml
#   curl -i http://wiki.default.localhost:8080
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: wiki
  annotations:
    tidegate.dev/open-hours: Mon-Fri 00:00-24:00 Europe/Berlin
    tidegate.dev/warm-hours: Mon-Fri 08:00-18:00 Europe/Berlin
    tidegate.dev/closed-dates: 2026-12-24..2026-12-26, 2027-01-01
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/min-scale: "2"
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, colleagues]
