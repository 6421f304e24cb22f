# A cluster on Hetzner Cloud whose pods use the network's routes, and need no add-on.
# It needs a credentials Secret in its namespace, and a snapshot labelled with the Kubernetes version.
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
      # Has containerd make its CNI configuration from the template. A drop-in would replace its whole CRI section.
      - path: /etc/containerd/use-routed-network.sh
        content: |
          set -eu
          config=/etc/containerd/config.toml
          template=/etc/containerd/routed.conflist.template
          case $(sed -n 's/^version *= *\([0-9]*\).*/\1/p' "$config") in
            2) plugin=io.containerd.grpc.v1.cri ;;
            3 | 4) plugin=io.containerd.cri.v1.runtime ;;
            *) echo "$config must exist and say version = 2, 3 or 4" >&2; exit 1 ;;
          esac
          table="^\s*\[plugins\..$plugin.\.cni]"
          grep -q "$table" "$config" || printf '\n[plugins."%s".cni]\n' "$plugin" >>"$config"
          sed -i -e '/^\s*conf_template\b/d' -e "/$table/a conf_template = '$template'" "$config"
          if ! containerd config dump | grep -qF "$template"; then
            echo "containerd takes no conf_template from $config; a file that it imports may override it" >&2
            exit 1
          fi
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
      - systemctl enable --now pod-masquerade.service
      - sh /etc/containerd/use-routed-network.sh
      - systemctl restart containerd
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
        - path: /etc/containerd/use-routed-network.sh
          content: |
            set -eu
            config=/etc/containerd/config.toml
            template=/etc/containerd/routed.conflist.template
            case $(sed -n 's/^version *= *\([0-9]*\).*/\1/p' "$config") in
              2) plugin=io.containerd.grpc.v1.cri ;;
              3 | 4) plugin=io.containerd.cri.v1.runtime ;;
              *) echo "$config must exist and say version = 2, 3 or 4" >&2; exit 1 ;;
            esac
            table="^\s*\[plugins\..$plugin.\.cni]"
            grep -q "$table" "$config" || printf '\n[plugins."%s".cni]\n' "$plugin" >>"$config"
            sed -i -e '/^\s*conf_template\b/d' -e "/$table/a conf_template = '$template'" "$config"
            if ! containerd config dump | grep -qF "$template"; then
              echo "containerd takes no conf_template from $config; a file that it imports may override it" >&2
              exit 1
            fi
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
        - systemctl enable --now pod-masquerade.service
        - sh /etc/containerd/use-routed-network.sh
        - systemctl restart containerd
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
