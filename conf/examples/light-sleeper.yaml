# A slow starter that monitors do not wake, and that shows browsers a waiting page.
#
#   tidegate run conf/examples/light-sleeper.yaml
#   curl -i http://reports.default.localhost:8080/healthz
#
# Then open http://reports.default.localhost:8080 in a browser.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: reports
  annotations:
    tidegate.dev/no-wake-paths: /healthz, /metrics, /favicon.ico
    tidegate.dev/no-wake-user-agents: UptimeRobot, Pingdom
    tidegate.dev/waiting-page: "true"
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/initial-scale: "0"
    spec:
      containers:
        - image: tidegate
          command: [sh, -c, sleep 5 && exec tidegate hello --target readers]
