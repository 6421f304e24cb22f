# The bootstrap provider, in place of upstream's.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capstan-kubeadm-bootstrap-system
nameSuffix: -kubeadm-bootstrap
labels:
  - pairs:
      cluster.x-k8s.io/provider: bootstrap-capstan-kubeadm
    includeSelectors: true
images:
  - {name: capstan, newName: localhost/capstan-bootstrap, newTag: v0.1.0}
resources:
  - ../common
  - ../common/yielding
  - ../bootstrap/role
  - generated/crds.yaml
  - generated/webhooks.yaml
transformers:
  - ../common/wiring
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --kinds=kubeadm}
