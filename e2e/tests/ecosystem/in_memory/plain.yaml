apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevCluster
metadata:
  name: plain
  # The backend panics on a DevCluster with no annotation.
  annotations: {lab: ""}
spec: {backend: {inMemory: {}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlane
metadata: {name: plain}
spec:
  replicas: 3
  version: v1.33.4
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachineTemplate, name: machine}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: plain
  annotations: {capstan.cluster.x-k8s.io/dial-endpoint: "true"}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: plain}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: CapstanControlPlane, name: plain}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: plain}
spec:
  clusterName: plain
  replicas: 1
  selector: {matchLabels: {}}
  template:
    spec:
      clusterName: plain
      version: v1.33.4
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: CapstanConfigTemplate, name: worker}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachineTemplate, name: machine}
