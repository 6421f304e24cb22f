# To let the control plane use machine kinds outside infrastructure.cluster.x-k8s.io, give a ClusterRole
# either label. The second is the one that such providers already ship for the kubeadm control plane.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        capstan.cluster.x-k8s.io/aggregate-to-control-plane: "true"
    - matchLabels:
        kubeadm.controlplane.cluster.x-k8s.io/aggregate-to-manager: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan-base
  labels:
    capstan.cluster.x-k8s.io/aggregate-to-control-plane: "true"
rules:
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [capstancontrolplanes, kubeadmcontrolplanes, capstanrestores]
    verbs: [get, list, watch, patch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [capstancontrolplanes/status, kubeadmcontrolplanes/status, capstanrestores/status]
    verbs: [patch]
  # Giving an object an owner needs this, since the owner's deletion takes it along.
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [capstanrestores]
    verbs: [delete]
  # An owner reference that blocks its owner's deletion needs this.
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [capstancontrolplanes/finalizers, kubeadmcontrolplanes/finalizers]
    verbs: [update]
  # An annotation on a canary's Cluster tells core that its paused control plane has changed.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch, patch]
  # A control plane that is being deleted waits for the workers to go.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools]
    verbs: [list]
  # A rotation rolls the workers, and looks for what pins the old CA.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments]
    verbs: [list, patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [capstanconfigtemplates, kubeadmconfigtemplates]
    verbs: [get]
  # It drains its own Nodes by the rules that core would use.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedrainrules]
    verbs: [list]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [capstanconfigs, kubeadmconfigs]
    verbs: [get, list, watch, create, patch, delete]
  # Machines are cloned from any provider's template.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # Canaries are looked for only while upstream's kind exists.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [kubeadmcontrolplanes.controlplane.cluster.x-k8s.io]
    verbs: [list, watch]
  # A restore refuses the cluster whose Nodes these are.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # Only its own links and copies are deleted, but changing a Secret's owner references needs that right too.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
