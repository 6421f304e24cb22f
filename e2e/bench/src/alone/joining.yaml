apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: lent}
spec:
  controlPlaneEndpoint: {host: 127.0.0.1, port: 6443}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: lent}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfig
metadata:
  name: worker
  labels: {cluster.x-k8s.io/cluster-name: lent}
spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: worker}
spec:
  clusterName: lent
  version: v1.33.4
  bootstrap:
    configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: CapstanConfig, name: worker}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachine, name: worker}
