apiVersion: v2
name: tidegate
description: One Deployment that serves Knative's API as ingress, activator and autoscaler
type: application
version: 0.1.0
appVersion: 0.1.0
# For native sidecars, preStop sleeps and webhook match conditions.
kubeVersion: ">=1.30.0-0"
