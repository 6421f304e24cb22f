# A cluster whose machines are pods of a host cluster. It needs a credentials Secret in its namespace, and an overlay CNI.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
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
  kubeadmConfigSpec:
    clusterConfiguration:
      apiServer:
        # For `kubectl port-forward` to the endpoint's Service.
        certSANs: [localhost, 127.0.0.1]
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
    preKubeadmCommands:
      # Only the first machine has this file. A pod may not resize the host's connection table.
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
      joinConfiguration:
        nodeRegistration:
          ignorePreflightErrors: [SystemVerification]
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
            - name: eviction-hard
              value: nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%
