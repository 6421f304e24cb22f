apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan
rules:
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [capstanconfigs, kubeadmconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [capstanconfigs/status, kubeadmconfigs/status]
    verbs: [patch]
  # An owner reference that blocks its owner's deletion needs this.
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [capstanconfigs/finalizers, kubeadmconfigs/finalizers]
    verbs: [update]
  # A template's annotation can waive the version check.
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [capstanconfigtemplates, kubeadmconfigtemplates]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines, machinepools, machinesets]
    verbs: [get, list, watch]
  # A worker's kubeadm is checked against the version of the control plane, whoever provides it.
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # No Secret is deleted, but changing one's owner references needs that right.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  # The lock that lets one machine run `kubeadm init`.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
