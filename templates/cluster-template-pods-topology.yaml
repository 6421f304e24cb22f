# A cluster of the class "pods-v2". It needs CLUSTER_TOPOLOGY=true at `clusterctl init`, a credentials Secret, and an
# overlay CNI.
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
  topology:
    classRef:
      name: pods-v2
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
        value: "${PODS_CREDENTIALS:=pods-credentials}"
      - name: endpointType
        value: "${PODS_ENDPOINT_TYPE:=ClusterIP}"
      - name: nodeImage
        value: "${NODE_IMAGE:=localhost/capstan-node}"
      - name: requests
        value:
          cpu: "${NODE_CPU:=1}"
          memory: "${NODE_MEMORY:=2Gi}"
