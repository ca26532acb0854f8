apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: shop
  labels: &labels
    team: retail
spec:
  template:
    metadata:
      labels:
        <<: *labels
        tier: web
      annotations:
        autoscaling.knative.dev/minScale: "1"
        autoscaling.knative.dev/window: 30s
    spec:
      containerConcurrency: 10
      containers:
        - image: example.com/shop:1.2
          args: [--title, Café]
          ports:
            - containerPort: 3000
          env:
            - name: MODE
              value: "on"
          resources:
            limits:
              cpu: 0.5
          readinessProbe:
            httpGet:
              path: /ready
          volumeMounts:
            - name: keys
              mountPath: /keys
      volumes:
        - name: keys
          secret:
            secretName: keys
            defaultMode: 0440
  traffic:
    - latestRevision: true
      percent: 100
---
apiVersion: v1
kind: Secret
metadata:
  name: keys
data:
  first: b25l
stringData:
  second: two
