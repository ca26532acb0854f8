capacity-groups:
  gpu:
    units: 1
    namespaces: [default]
