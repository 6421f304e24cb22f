version: v1.34.3
legacy: false
bootstrapKind: KubeadmConfigTemplate
pools:
  general: {replicas: 2}
  batch:
    replicas: 1
    commands: [swapoff -a]
