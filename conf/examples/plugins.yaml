# Each client may send five requests a minute, and every response gets a header.
apiVersion: tidegate.dev/v1
kind: Plugin
metadata:
  name: five-a-minute
spec:
  type: rate-limit
  config:
    requests: 5
    period: 1m
---
apiVersion: tidegate.dev/v1
kind: Plugin
metadata:
  name: no-frames
spec:
  type: headers
  config:
    response:
      set:
        - {name: X-Frame-Options, value: DENY}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: hello
  annotations:
    tidegate.dev/plugins: five-a-minute, no-frames
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello]
