# A cluster on Hetzner Cloud that needs no image of yours and no add-on. Each machine boots stock Ubuntu, and installs
# containerd and its own version of Kubernetes. It needs a credentials Secret in its namespace.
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
    name: "${HETZNER_CREDENTIALS:=hetzner-credentials}"
  cloudControllers:
    route: true
  hetzner:
    location: "${HETZNER_LOCATION:=fsn1}"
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
  rollout:
    before:
      certificatesExpiryDays: 45
  kubeadmConfigSpec:
    capstan:
      strict: true
    initConfiguration:
      # A load balancer may take minutes to pass traffic.
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 1200
        kubernetesAPICallSeconds: 600
      localAPIEndpoint:
        advertiseAddress: PRIVATE_ADDRESS
      nodeRegistration:
        kubeletExtraArgs:
          - name: cloud-provider
            value: external
    joinConfiguration:
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 1200
        kubernetesAPICallSeconds: 600
        discoverySeconds: 600
      controlPlane:
        localAPIEndpoint:
          advertiseAddress: PRIVATE_ADDRESS
      nodeRegistration:
        kubeletExtraArgs:
          - name: cloud-provider
            value: external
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
                "mtu": 1450,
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
      - path: /etc/containerd/config.toml
        content: |
          version = 2
          [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
          [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
            SystemdCgroup = true
          [plugins."io.containerd.grpc.v1.cri".cni]
            bin_dir = "/opt/cni/bin"
            conf_template = "/etc/containerd/routed.conflist.template"
      - path: /etc/sysctl.d/90-kubernetes.conf
        content: |
          net.ipv4.ip_forward = 1
      - path: /etc/install-kubernetes.sh
        contentFormat: Template
        content: |
          set -eu
          version={{ slice .machine.version 1 }}
          repository="${KUBERNETES_PACKAGES:=https://pkgs.k8s.io/core:/stable:}/v$(echo "$version" | cut -d. -f1,2)/deb"
          key=/etc/apt/keyrings/kubernetes.asc
          curl --fail --silent --show-error --location --retry 6 --retry-all-errors --create-dirs \
            --output "$key" "$repository/Release.key"
          echo "deb [signed-by=$key] $repository/ /" >/etc/apt/sources.list.d/kubernetes.list
          # At first boot, the system's own update may hold the lists.
          for _ in $(seq 30); do
            apt-get update --error-on=any && break
            sleep 10
          done
          DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
            -o Acquire::Retries=6 -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold \
            containerd conntrack nftables "kubeadm=$version-*" "kubectl=$version-*" "kubelet=$version-*"
          apt-mark hold kubeadm kubectl kubelet
          systemctl enable kubelet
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
      # Left to itself, kubeadm would put etcd and the API server at the public address, which the firewall closes.
      - |
        for try in $(seq 60); do
          address=$(ip -4 -o address | grep -oP -m1 'inet \K(10|192\.168|172\.(1[6-9]|2\d|3[01]))\.[\d.]+') && break
          sleep 1
        done
        [ -n "$address" ] || { echo "The server has no address in the private network" >&2; exit 1; }
        sed -i "s/PRIVATE_ADDRESS/$address/" /run/kubeadm/kubeadm*.yaml
      - sh /etc/install-kubernetes.sh
      - sysctl --load /etc/sysctl.d/90-kubernetes.conf
      - systemctl enable --now pod-masquerade.service
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  template:
    spec:
      hetzner:
        type: "${HETZNER_CONTROL_PLANE_TYPE:=cpx22}"
        image:
          name: ubuntu-24.04
        sshKeys: ["${HETZNER_SSH_KEY}"]
        placementGroup: control-plane
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  clusterName: "${CLUSTER_NAME}"
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels: {}
  template:
    spec:
      clusterName: "${CLUSTER_NAME}"
      version: "${KUBERNETES_VERSION}"
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: CapstanConfigTemplate
          name: "${CLUSTER_NAME}-md-0"
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: CapstanMachineTemplate
        name: "${CLUSTER_NAME}-md-0"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  template:
    spec:
      hetzner:
        type: "${HETZNER_WORKER_TYPE:=cpx22}"
        image:
          name: ubuntu-24.04
        sshKeys: ["${HETZNER_SSH_KEY}"]
        placementGroup: md-0
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  template:
    spec:
      capstan:
        strict: true
      joinConfiguration:
        timeouts:
          kubernetesAPICallSeconds: 600
          discoverySeconds: 600
        nodeRegistration:
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
      files:
        - path: /etc/containerd/routed.conflist.template
          content: |
            {
              "cniVersion": "0.4.0",
              "name": "routed",
              "plugins": [
                {
                  "type": "ptp",
                  "mtu": 1450,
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
        - path: /etc/containerd/config.toml
          content: |
            version = 2
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
              runtime_type = "io.containerd.runc.v2"
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
              SystemdCgroup = true
            [plugins."io.containerd.grpc.v1.cri".cni]
              bin_dir = "/opt/cni/bin"
              conf_template = "/etc/containerd/routed.conflist.template"
        - path: /etc/sysctl.d/90-kubernetes.conf
          content: |
            net.ipv4.ip_forward = 1
        - path: /etc/install-kubernetes.sh
          contentFormat: Template
          content: |
            set -eu
            version={{ slice .machine.version 1 }}
            repository="${KUBERNETES_PACKAGES:=https://pkgs.k8s.io/core:/stable:}/v$(echo "$version" | cut -d. -f1,2)/deb"
            key=/etc/apt/keyrings/kubernetes.asc
            curl --fail --silent --show-error --location --retry 6 --retry-all-errors --create-dirs \
              --output "$key" "$repository/Release.key"
            echo "deb [signed-by=$key] $repository/ /" >/etc/apt/sources.list.d/kubernetes.list
            # At first boot, the system's own update may hold the lists.
            for _ in $(seq 30); do
              apt-get update --error-on=any && break
              sleep 10
            done
            DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
              -o Acquire::Retries=6 -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold \
              containerd conntrack nftables "kubeadm=$version-*" "kubectl=$version-*" "kubelet=$version-*"
            apt-mark hold kubeadm kubectl kubelet
            systemctl enable kubelet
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
        # Without its private address, a Node would be ready and out of reach.
        - |
          for try in $(seq 60); do
            address=$(ip -4 -o address | grep -oP -m1 'inet \K(10|192\.168|172\.(1[6-9]|2\d|3[01]))\.[\d.]+') && break
            sleep 1
          done
          [ -n "$address" ] || { echo "The server has no address in the private network" >&2; exit 1; }
        - sh /etc/install-kubernetes.sh
        - sysctl --load /etc/sysctl.d/90-kubernetes.conf
        - systemctl enable --now pod-masquerade.service
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels:
      cluster.x-k8s.io/control-plane: ""
  checks:
    nodeStartupTimeoutSeconds: 1800
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}
      - {type: Ready, status: "False", timeoutSeconds: 600}
  remediation:
    # More at once points to the network or a missing CNI, which new machines would not mend.
    triggerIf:
      unhealthyLessThanOrEqualTo: 2
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: "${CLUSTER_NAME}-md-0"
  checks:
    nodeStartupTimeoutSeconds: 1800
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}
      - {type: Ready, status: "False", timeoutSeconds: 600}
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 2
