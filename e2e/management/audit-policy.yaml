# Records what Capstan's operators write, so that tests need not take their word for it.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources:
      - {group: coordination.k8s.io, resources: [leases]}
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
    userGroups:
      - system:serviceaccounts:capstan-bootstrap-system
      - system:serviceaccounts:capstan-control-plane-system
      - system:serviceaccounts:capstan-infrastructure-system
