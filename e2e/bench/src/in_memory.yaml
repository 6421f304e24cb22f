apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevCluster
metadata:
  name: NAME
  # The backend panics on a DevCluster with no annotation.
  annotations: {lab: ""}
spec: {backend: {inMemory: {}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachineTemplate
metadata: {name: NAME}
spec:
  template:
    spec:
      backend:
        inMemory:
          vm: &second {provisioning: {startupDuration: 1s, startupJitter: "0"}}
          node: *second
          etcd: *second
          apiServer: *second
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlane
metadata: {name: NAME}
spec:
  replicas: 3
  version: VERSION
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachineTemplate, name: NAME}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: NAME
  annotations: {capstan.cluster.x-k8s.io/dial-endpoint: "true"}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: NAME}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: CapstanControlPlane, name: NAME}
