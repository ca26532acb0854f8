apiVersion: tidegate.dev/v1
kind: Plugin
metadata:
  name: frozen
spec:
  type: read-only
  config:
    exceptPaths: [/login]
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: hello
  annotations:
    tidegate.dev/plugins: frozen
spec:
  template:
    spec:
      containers:
        - image: custom-tidegate
          command: [custom-tidegate, hello]
