# A cluster on Hetzner Cloud. Its Nodes become ready once you install a CNI.
# It needs a credentials Secret in its namespace, and a snapshot labelled with the Kubernetes version.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
  labels:
    # A ClusterResourceSet that selects this installs the CNI.
    capstan.cluster.x-k8s.io/cni: "${CNI_NAME:=default}"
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
    preKubeadmCommands:
      # Left to itself, kubeadm would put etcd and the API server at the public address, which the firewall closes.
      - |
        for try in $(seq 60); do
          address=$(ip -4 -o address | grep -oP -m1 'inet \K(10|192\.168|172\.(1[6-9]|2\d|3[01]))\.[\d.]+') && break
          sleep 1
        done
        [ -n "$address" ] || { echo "The server has no address in the private network" >&2; exit 1; }
        sed -i "s/PRIVATE_ADDRESS/$address/" /run/kubeadm/kubeadm*.yaml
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
      preKubeadmCommands:
        # Without its private address, a Node would be ready and out of reach.
        - |
          for try in $(seq 60); do
            address=$(ip -4 -o address | grep -oP -m1 'inet \K(10|192\.168|172\.(1[6-9]|2\d|3[01]))\.[\d.]+') && break
            sleep 1
          done
          [ -n "$address" ] || { echo "The server has no address in the private network" >&2; exit 1; }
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
      - {type: Ready, status: "False", timeoutSeconds: 1800}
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
      - {type: Ready, status: "False", timeoutSeconds: 1800}
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 2
