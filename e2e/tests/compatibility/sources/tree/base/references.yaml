nameReference:
  - kind: KubeadmControlPlane
    group: controlplane.cluster.x-k8s.io
    fieldSpecs:
      - {kind: Cluster, path: spec/controlPlaneRef/name}
  - kind: DevMachineTemplate
    fieldSpecs:
      - {kind: KubeadmControlPlane, path: spec/machineTemplate/spec/infrastructureRef/name}
