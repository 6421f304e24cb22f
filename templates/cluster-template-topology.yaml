# A cluster of the class "podman-v2". It needs CLUSTER_TOPOLOGY=true at `clusterctl init`, and a credentials Secret.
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
  topology:
    classRef:
      name: podman-v2
    version: "${KUBERNETES_VERSION}"
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - class: default-worker
          name: md-0
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: credentials
        value: "${PODMAN_CREDENTIALS:=podman-credentials}"
      - name: nodeImage
        value: "${NODE_IMAGE:=localhost/capstan-node}"
