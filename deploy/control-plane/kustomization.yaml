apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capstan-control-plane-system
nameSuffix: -control-plane
labels:
  - pairs:
      cluster.x-k8s.io/provider: control-plane-capstan
    includeSelectors: true
images:
  - {name: capstan, newName: localhost/capstan-control-plane, newTag: v0.1.0}
resources:
  - ../common
  - role
  - readers.yaml
  - generated/crds.yaml
  - generated/webhooks.yaml
transformers:
  - ../common/wiring
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/memory, value: 96Mi}
