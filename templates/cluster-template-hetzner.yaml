# A cluster on Hetzner Cloud. Its Nodes become ready once you install a CNI.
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
  kubeadmConfigSpec:
    initConfiguration:
      localAPIEndpoint:
        advertiseAddress: PRIVATE_ADDRESS
      nodeRegistration:
        kubeletExtraArgs:
          - name: cloud-provider
            value: external
    joinConfiguration:
      controlPlane:
        localAPIEndpoint:
          advertiseAddress: PRIVATE_ADDRESS
      nodeRegistration:
        kubeletExtraArgs:
          - name: cloud-provider
            value: external
    preKubeadmCommands:
      # Left to itself, kubeadm would put etcd and the API server at the public address, which the firewall closes.
      - |
        for try in $(seq 60); do
          address=$(ip -4 -o address | grep -oP -m1 'inet \K(10|192\.168|172\.(1[6-9]|2\d|3[01]))\.[\d.]+') && break
          sleep 1
        done
        [ -z "$address" ] || sed -i "s/PRIVATE_ADDRESS/$address/" /run/kubeadm/kubeadm*.yaml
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
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
