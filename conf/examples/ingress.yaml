# Two paths of one host lead to two apps. Only this machine may call them.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    nginx.ingress.kubernetes.io/allowlist-source-range: 127.0.0.0/8
spec:
  ingressClassName: tidegate
  rules:
    - host: shop.localhost
      http:
        paths:
          - {path: /api, pathType: Prefix, backend: {service: {name: shop-api, port: {number: 80}}}}
          - {path: /, pathType: Prefix, backend: {service: {name: shop-front, port: {number: 80}}}}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: shop-api
  labels:
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello]
          env: [{name: TARGET, value: API}]
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: shop-front
  labels:
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello]
          env: [{name: TARGET, value: front}]
