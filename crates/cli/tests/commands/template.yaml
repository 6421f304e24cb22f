# A cluster template in both API versions.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - ${POD_CIDR:=192.168.0.0/16}
  controlPlaneEndpoint:
    host: api.example.test
    port: ${PORT:=443}
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: demo
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata:
  name: demo
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: ${KUBERNETES_VERSION:=v1.33.4}
  machineTemplate:
    nodeDrainTimeout: ${DRAIN:=5m}
    infrastructureRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: OtherMachineTemplate
      name: demo
  kubeadmConfigSpec:
    clusterConfiguration:
      encryptionAlgorithm: ECDSA-P256
      apiServer:
        certSANs: ${SANS:=[one.example.test, two.example.test]}
        extraArgs:
          profiling: "false"
      networking:
        podSubnet: 10.0.0.0/8
    joinConfiguration:
      controlPlane: {}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: workers
spec:
  template:
    spec:
      preKubeadmCommands:
        - echo ${HOME:-/root} $$ ${#a[@]}
      files:
        - path: /etc/motd
          permissions: "0644"
          append: yes
          content: |
            Grüße
        - path: /etc/given
          contentFrom:
            secret:
              name: given
              key: text
        - path: /etc/absent
          contentFrom:
            secret:
              name: absent
              key: text
---
apiVersion: v1
kind: Secret
metadata:
  name: given
data:
  text: aGVsbG8=
