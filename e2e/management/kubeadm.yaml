apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: "@ADDRESS@"
nodeRegistration:
  taints: []
  imagePullPolicy: Never
  # A container cannot read its kernel's configuration.
  ignorePreflightErrors: [SystemVerification, NumCPU]
  kubeletExtraArgs:
    - {name: node-ip, value: "@ADDRESS@"}
# Nothing here looks up a name.
skipPhases: [addon/coredns, show-join-command]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: management
kubernetesVersion: "@VERSION@"
encryptionAlgorithm: ECDSA-P256
networking:
  podSubnet: 10.85.0.0/16
  serviceSubnet: 10.84.0.0/16
etcd:
  local:
    extraArgs:
      - {name: unsafe-no-fsync, value: "true"}
apiServer:
  extraArgs:
    - {name: audit-policy-file, value: /etc/kubernetes/audit/policy.yaml}
    - {name: audit-log-path, value: /etc/kubernetes/audit/log}
  extraVolumes:
    - {name: audit, hostPath: /etc/kubernetes/audit, mountPath: /etc/kubernetes/audit}
# There is one of each, and a busy machine would cost it its lease.
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "false"}
scheduler:
  extraArgs:
    - {name: leader-elect, value: "false"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# The size of the connection table is the host's to set.
conntrack: {maxPerCore: 0}
