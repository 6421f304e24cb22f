apiVersion: v1
kind: ServiceAccount
metadata:
  name: capstan
---
# Each provider defines this ClusterRole.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capstan
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capstan}
subjects:
  - {kind: ServiceAccount, name: capstan}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capstan-leader-election
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capstan-leader-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: capstan-leader-election}
subjects:
  - {kind: ServiceAccount, name: capstan}
