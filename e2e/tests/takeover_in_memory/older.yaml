# As Go programs wrote `v1beta1`, with its empty structs and false flags.
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: older}
spec:
  replicas: 3
  version: v1.33.4
  machineTemplate:
    metadata:
      labels: {from-manifest: a, also: b}
    infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DevMachineTemplate, name: machine}
    nodeDrainTimeout: 10m0s
  kubeadmConfigSpec:
    format: cloud-config
    clusterConfiguration:
      apiServer:
        timeoutForControlPlane: 8m0s
        extraArgs: {profiling: "false", audit-log-maxage: "30"}
        extraVolumes: [{name: audit, hostPath: /var/log/audit, mountPath: /var/log/audit, readOnly: false}]
      controllerManager: {}
      dns: {}
      etcd: {local: {dataDir: /var/lib/etcd}}
      networking: {}
    initConfiguration:
      localAPIEndpoint: {}
      nodeRegistration: {imagePullPolicy: IfNotPresent, kubeletExtraArgs: {max-pods: "200"}, taints: []}
    joinConfiguration:
      discovery: {}
      nodeRegistration: {imagePullPolicy: IfNotPresent, kubeletExtraArgs: {max-pods: "200"}, taints: []}
    files: [{path: /etc/motd, content: Welcome, append: false}]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: worker}
spec:
  template:
    spec:
      joinConfiguration:
        discovery: {}
        nodeRegistration: {kubeletExtraArgs: {v: "2", max-pods: "200"}}
      users: [{name: operator, lockPassword: false}]
