apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: pools}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanCluster, name: pools}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfig
metadata: {name: founder}
spec: {}
---
# Core drains no Node of a cluster that has no control-plane Machine.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: founder
  labels: {cluster.x-k8s.io/control-plane: ""}
spec:
  clusterName: pools
  version: v1.34.3
  bootstrap:
    configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: CapstanConfig, name: founder}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanMachine, name: founder}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfig
metadata: {name: workers}
spec: {preKubeadmCommands: [first-command]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata: {name: workers}
spec:
  clusterName: pools
  replicas: 2
  failureDomains: [fsn1, nbg1]
  template:
    spec:
      clusterName: pools
      version: v1.33.4
      deletion: {nodeDrainTimeoutSeconds: 600}
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: CapstanConfig, name: workers}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanMachinePool, name: workers}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: workers}
spec:
  clusterName: pools
  selector:
    matchLabels: {cluster.x-k8s.io/pool-name: workers}
