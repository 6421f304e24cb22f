# A cluster whose machines are pods of a host cluster. It needs a credentials Secret in its namespace, and an overlay CNI.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
  labels:
    # A ClusterResourceSet that selects this installs the CNI.
    capstan.cluster.x-k8s.io/cni: "${CNI_NAME:=default}"
spec:
  # Neither range may overlap the host cluster's.
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=172.28.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=172.29.0.0/16}"]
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
    name: "${PODS_CREDENTIALS:=pods-credentials}"
  pods:
    loadBalancer:
      type: "${PODS_ENDPOINT_TYPE:=ClusterIP}"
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
      kubeletConfiguration:
        # The disk is the host's.
        evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
      kubeProxyConfiguration:
        # So is the connection table.
        conntrack: {maxPerCore: 0}
    clusterConfiguration:
      apiServer:
        # For `kubectl port-forward` to the endpoint's Service.
        certSANs: [localhost, 127.0.0.1]
    initConfiguration:
      # A load balancer may take minutes to pass traffic.
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 1200
        kubernetesAPICallSeconds: 600
      nodeRegistration:
        ignorePreflightErrors: [SystemVerification]
        kubeletExtraArgs:
          - name: cloud-provider
            value: external
    joinConfiguration:
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 1200
        kubernetesAPICallSeconds: 600
        discoverySeconds: 600
      nodeRegistration:
        ignorePreflightErrors: [SystemVerification]
        kubeletExtraArgs:
          - name: cloud-provider
            value: external
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  template:
    spec:
      pods:
        image: "${NODE_IMAGE:=localhost/capstan-node}"
        podTemplate:
          spec:
            containers:
              - name: node
                resources:
                  requests:
                    cpu: "${NODE_CPU:=1}"
                    memory: "${NODE_MEMORY:=2Gi}"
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
      pods:
        image: "${NODE_IMAGE:=localhost/capstan-node}"
        podTemplate:
          spec:
            containers:
              - name: node
                resources:
                  requests:
                    cpu: "${NODE_CPU:=1}"
                    memory: "${NODE_MEMORY:=2Gi}"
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
        kubeletConfiguration:
          evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
      joinConfiguration:
        timeouts:
          kubernetesAPICallSeconds: 600
          discoverySeconds: 600
        nodeRegistration:
          ignorePreflightErrors: [SystemVerification]
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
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
