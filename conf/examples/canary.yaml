# Two versions behind one host: nine requests in ten go to the stable one.
#
#   tidegate run conf/examples/canary.yaml
#   for i in $(seq 10); do curl http://shop.default.localhost:8080; done
#   curl http://canary-shop.default.localhost:8080
#
# Change the percentages while it runs. A Service can split between its own Revisions in the same
# way, once an edit has given it two: name them with `revisionName` under `spec.traffic`.
apiVersion: serving.knative.dev/v1
kind: Route
metadata:
  name: shop
spec:
  traffic:
    - configurationName: shop-stable
      percent: 90
    - configurationName: shop-canary
      percent: 10
      tag: canary
---
apiVersion: serving.knative.dev/v1
kind: Configuration
metadata:
  name: shop-stable
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, stable]
---
apiVersion: serving.knative.dev/v1
kind: Configuration
metadata:
  name: shop-canary
spec:
  template:
    spec:
      containers:
        - image: tidegate
          command: [tidegate, hello, --target, canary]
