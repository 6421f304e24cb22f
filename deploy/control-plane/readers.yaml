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
