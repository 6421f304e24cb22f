# The default cluster on Podman, with a MachinePool for its workers. It needs a credentials Secret in its namespace.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=10.244.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.96.0.0/12}"]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: CapstanCluster
    name: "${CLUSTER_NAME}"
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: CapstanControlPlane
    name: "${CLUSTER_NAME}-control-plane"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanCluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  identityRef:
    name: "${PODMAN_CREDENTIALS:=podman-credentials}"
  cloudControllers:
    route: true
  podman: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlane
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: "${KUBERNETES_VERSION}"
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: CapstanMachineTemplate
        name: "${CLUSTER_NAME}-control-plane"
  kubeadmConfigSpec:
    initConfiguration:
      nodeRegistration:
        ignorePreflightErrors: [SystemVerification]
        kubeletExtraArgs:
          - name: cloud-provider
            value: external
          - name: eviction-hard
            value: nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%
    joinConfiguration:
      nodeRegistration:
        ignorePreflightErrors: [SystemVerification]
        kubeletExtraArgs:
          - name: cloud-provider
            value: external
          - name: eviction-hard
            value: nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%
    files:
      # containerd fills in the Node's pod range. The raw block keeps cloud-init's Jinja from trying first.
      - path: /etc/containerd/routed.conflist.template
        content: |
          {
            "cniVersion": "0.4.0",
            "name": "routed",
            "plugins": [
              {
                "type": "ptp",
                "ipam": {
                  "type": "host-local",
                  "dataDir": "/run/cni-addresses",
                  "subnet": "{% raw %}{{.PodCIDR}}{% endraw %}",
                  "routes": [{"dst": "0.0.0.0/0"}]
                }
              },
              {"type": "portmap", "capabilities": {"portMappings": true}}
            ]
          }
      # The plugins' own masquerading would also hide pods' addresses from pods on other nodes.
      - path: /etc/pod-masquerade.nft
        content: |
          table ip pod-masquerade
          flush table ip pod-masquerade
          table ip pod-masquerade {
            chain postrouting {
              type nat hook postrouting priority srcnat + 1
              ip saddr ${POD_CIDR:=10.244.0.0/16} ip daddr != ${POD_CIDR:=10.244.0.0/16} masquerade
            }
          }
      - path: /etc/systemd/system/pod-masquerade.service
        content: |
          [Unit]
          Description=Masquerade traffic that leaves the pod range
          Before=kubelet.service
          [Service]
          Type=oneshot
          RemainAfterExit=yes
          ExecStart=nft -f /etc/pod-masquerade.nft
          [Install]
          WantedBy=multi-user.target
    preKubeadmCommands:
      - systemctl enable --now pod-masquerade.service
      # A drop-in would replace containerd's whole CRI section.
      - sed -i '/grpc.v1.cri".cni]/a conf_template = "/etc/containerd/routed.conflist.template"' /etc/containerd/config.toml
      - systemctl restart containerd
      # Only the first machine has this file. A container may not resize the host's connection table.
      - |
        if [ -f /run/kubeadm/kubeadm.yaml ]; then cat >>/run/kubeadm/kubeadm.yaml <<EOF

        ---
        apiVersion: kubeproxy.config.k8s.io/v1alpha1
        kind: KubeProxyConfiguration
        conntrack: {maxPerCore: 0}
        EOF
        fi
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  template:
    spec:
      podman:
        image: "${NODE_IMAGE:=localhost/capstan-node}"
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: "${CLUSTER_NAME}-mp-0"
spec:
  clusterName: "${CLUSTER_NAME}"
  replicas: ${WORKER_MACHINE_COUNT}
  template:
    spec:
      clusterName: "${CLUSTER_NAME}"
      version: "${KUBERNETES_VERSION}"
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: CapstanConfig
          name: "${CLUSTER_NAME}-mp-0"
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: CapstanMachinePool
        name: "${CLUSTER_NAME}-mp-0"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachinePool
metadata:
  name: "${CLUSTER_NAME}-mp-0"
spec:
  template:
    podman:
      image: "${NODE_IMAGE:=localhost/capstan-node}"
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfig
metadata:
  name: "${CLUSTER_NAME}-mp-0"
spec:
  joinConfiguration:
    nodeRegistration:
      ignorePreflightErrors: [SystemVerification]
      kubeletExtraArgs:
        - name: cloud-provider
          value: external
        - name: eviction-hard
          value: nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%
  files:
    - path: /etc/containerd/routed.conflist.template
      content: |
        {
          "cniVersion": "0.4.0",
          "name": "routed",
          "plugins": [
            {
              "type": "ptp",
              "ipam": {
                "type": "host-local",
                "dataDir": "/run/cni-addresses",
                "subnet": "{% raw %}{{.PodCIDR}}{% endraw %}",
                "routes": [{"dst": "0.0.0.0/0"}]
              }
            },
            {"type": "portmap", "capabilities": {"portMappings": true}}
          ]
        }
    - path: /etc/pod-masquerade.nft
      content: |
        table ip pod-masquerade
        flush table ip pod-masquerade
        table ip pod-masquerade {
          chain postrouting {
            type nat hook postrouting priority srcnat + 1
            ip saddr ${POD_CIDR:=10.244.0.0/16} ip daddr != ${POD_CIDR:=10.244.0.0/16} masquerade
          }
        }
    - path: /etc/systemd/system/pod-masquerade.service
      content: |
        [Unit]
        Description=Masquerade traffic that leaves the pod range
        Before=kubelet.service
        [Service]
        Type=oneshot
        RemainAfterExit=yes
        ExecStart=nft -f /etc/pod-masquerade.nft
        [Install]
        WantedBy=multi-user.target
  preKubeadmCommands:
    - systemctl enable --now pod-masquerade.service
    - sed -i '/grpc.v1.cri".cni]/a conf_template = "/etc/containerd/routed.conflist.template"' /etc/containerd/config.toml
    - systemctl restart containerd
