# One valid object for each provider. A dry run of these shows that every webhook answers.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: probe}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanCluster, name: probe}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfig
metadata: {name: probe}
spec: {verbosity: 1}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlane
metadata: {name: probe}
spec:
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanMachineTemplate, name: probe}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachine
metadata: {name: probe}
spec: {podman: {}}
