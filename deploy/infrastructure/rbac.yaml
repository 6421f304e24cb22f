apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [capstanclusters, capstanmachines]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [capstanclusters/status, capstanmachines/status]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  # Patched for the deletion hook that takes a machine out of the load balancer.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, patch]
  # Patched for the finalizer and the move label on a credentials Secret.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
