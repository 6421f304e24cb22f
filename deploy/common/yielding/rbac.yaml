# A provider of upstream's kinds does nothing while upstream's own controller holds its Lease, in whatever namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan-yield
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - kubeadm-bootstrap-manager-leader-election-capi
      - kubeadm-control-plane-manager-leader-election-capi
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capstan-yield
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capstan-yield}
subjects:
  - {kind: ServiceAccount, name: capstan}
