# Joins the built-in roles view, edit and admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-view
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [serving.knative.dev]
    resources: [services, configurations, revisions, routes, domainmappings]
    verbs: [get, list, watch]
  - apiGroups: [tidegate.dev]
    resources: [plugins]
    verbs: [get, list, watch]
---
# Joins the built-in roles edit and admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-edit
  labels:
    {{- include "tidegate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [serving.knative.dev]
    resources: [services, configurations, revisions, routes, domainmappings]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [tidegate.dev]
    resources: [plugins]
    verbs: [create, update, patch, delete, deletecollection]
