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
    resources: [capstancontrolplanes, capstanrestores]
    verbs: [get, list, watch, patch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [capstancontrolplanes/status, capstanrestores/status]
    verbs: [patch]
  # An owner reference that blocks its owner's deletion needs this.
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [capstancontrolplanes/finalizers]
    verbs: [update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  # A control plane that is being deleted waits for the workers to go.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools]
    verbs: [list]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [capstanconfigs]
    verbs: [get, list, watch, create, patch, delete]
  # Machines are cloned from any provider's template.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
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
---
# The kubeadm bootstrap provider reads the control plane's version before it renders a worker, and Metal3 reads a
# machine's owner before it deletes the machine.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan-read
rules:
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [capstancontrolplanes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capstan-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capstan-read}
subjects:
  # Named as a user, because clusterctl moves every ServiceAccount subject into this provider's namespace.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:serviceaccount:capi-kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:serviceaccount:capm3-system:capm3-manager
