apiVersion: v1
kind: ServiceAccount
metadata:
  name: capstan-ccm
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan-ccm
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch, delete]
  # Patched for the cleanup finalizer.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [patch]
  # For externalTrafficPolicy: Local, where load balancers have no health checks.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capstan-ccm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capstan-ccm}
subjects:
  - {kind: ServiceAccount, name: capstan-ccm}
---
# Bound to nobody. Bind it when you switch the serving-certificates controller on.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capstan-ccm-serving-certificates
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capstan-ccm-leader-election
rules:
  # A creation cannot be limited by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capstan-ccm-leader-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: capstan-ccm-leader-election}
subjects:
  - {kind: ServiceAccount, name: capstan-ccm}
