# Two models that take turns at one GPU, behind one URL. Greeters stand in for the model servers.
#
#   tidegate run conf/examples/models/models.yaml --settings conf/examples/models/settings.yaml
#   curl http://models.localhost:8080/v1/models
#   curl http://models.localhost:8080/v1/chat/completions -d '{"model": "coder"}'
#   curl http://models.localhost:8080/v1/chat/completions -d '{"model": "chat"}'
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: models
  annotations:
    tidegate.dev/plugins: models
spec:
  ingressClassName: tidegate
  rules:
    - host: models.localhost
      http:
        paths:
          - path: /v1
            pathType: Prefix
            backend:
              service: {name: chat, port: {number: 80}}
---
apiVersion: tidegate.dev/v1
kind: Plugin
metadata:
  name: models
spec:
  type: model-router
  config:
    models:
      chat: chat
      coder: coder
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: chat
  annotations:
    tidegate.dev/capacity-group: gpu
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, chat]
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: coder
  annotations:
    tidegate.dev/capacity-group: gpu
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, coder]
