resources: [../base]
namePrefix: prod-
patches:
  - path: replicas.yaml
  - target: {kind: "Kubeadm(ControlPlane|ConfigTemplate)"}
    patch: |
      - op: add
        path: /metadata/annotations
        value: {tier: production}
  - patch: |
      apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
      kind: KubeadmConfigTemplate
      metadata: {name: workers}
      spec:
        template:
          spec: {preKubeadmCommands: [swapoff -a]}
replacements:
  - source: {kind: KubeadmControlPlane, fieldPath: spec.version}
    targets:
      - select: {group: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate}
        fieldPaths: [metadata.labels.version]
        options: {create: true}
      - select: {version: v1beta2}
        reject: [{kind: KubeadmControlPlane}]
        fieldPaths: [metadata.labels.follows]
        options: {create: true}
