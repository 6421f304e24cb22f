# A cluster of the class "outscale-v2". It needs CLUSTER_TOPOLOGY=true at `clusterctl init`, and a credentials Secret.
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
  topology:
    classRef:
      name: outscale-v2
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
        value: "${OUTSCALE_CREDENTIALS:=outscale-credentials}"
      - name: image
        value:
          id: "${OUTSCALE_IMAGE_ID}"
      - name: controlPlaneType
        value: "${OUTSCALE_CONTROL_PLANE_TYPE:=tinav6.c4r8p2}"
      - name: workerType
        value: "${OUTSCALE_WORKER_TYPE:=tinav6.c4r8p2}"
