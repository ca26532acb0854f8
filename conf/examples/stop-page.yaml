# A stopped Service with a page of its own.
#
#   tidegate run conf/examples/stop-page.yaml
#   curl -i http://shop.default.localhost:8080
#   tidegate resume shop --local --wait
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: shop
  annotations:
    serving.knative.dev/stopped: "true"
    tidegate.dev/stop-page: maintenance
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, shoppers]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: maintenance
data:
  headers: |
    Retry-After: 3600
  page.html: |
    <!doctype html>
    <title>Back soon</title>
    <h1>{{name}} is down for maintenance</h1>
  page.json: |
    {"error": "maintenance", "service": "{{name}}"}
  page.txt: |
    {{name}} is down for maintenance.
