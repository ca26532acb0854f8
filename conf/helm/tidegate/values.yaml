image:
  repository: tidegate
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Services answer at <name>.<namespace>.<domain>.
domain: localhost

# The cluster-wide settings, which are reloaded live. docs/settings.md lists them.
settings: {}

service:
  type: LoadBalancer
  annotations: {}
  # Further fields of the Service's spec, such as externalTrafficPolicy or loadBalancerSourceRanges.
  spec: {}

crds:
  # Turn this off if something else manages the CustomResourceDefinitions. Uninstalling never deletes them.
  install: true

gateway:
  extraArgs: []
  resources:
    requests:
      cpu: 50m
      memory: 32Mi

scaler:
  resources:
    requests:
      cpu: 20m
      memory: 32Mi

# "[::]" takes IPv4 and IPv6. Use 0.0.0.0 on nodes whose kernel has no IPv6.
bindAddress: "[::]"
# text or json
logFormat: text
# A pod leaves as soon as it has drained. This covers the longest timeoutSeconds that the default settings allow.
terminationGracePeriodSeconds: 610

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
