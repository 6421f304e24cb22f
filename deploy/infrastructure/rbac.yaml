apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [capstanclusters, capstanmachines]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [capstanclusters/status, capstanmachines/status, capstanmachinetemplates/status]
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [capstanmachinetemplates]
    verbs: [list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinepools]
    verbs: [get, list, watch]
  # A pool makes CapstanMachines, and deletes them through their Machines.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [capstanmachinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [capstanmachinepools/status]
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [capstanmachines]
    verbs: [create, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [delete]
  # A pool's bootstrap config, whose changes start a rollout, and the CRD that gives its version.
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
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
