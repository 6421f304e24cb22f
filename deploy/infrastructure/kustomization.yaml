apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capstan-infrastructure-system
nameSuffix: -infrastructure
labels:
  - pairs:
      cluster.x-k8s.io/provider: infrastructure-capstan
    includeSelectors: true
images:
  - {name: capstan, newName: localhost/capstan-infrastructure, newTag: v0.1.0}
resources:
  - ../common
  - rbac.yaml
  - generated/crds.yaml
  - generated/webhooks.yaml
transformers:
  - ../common/wiring
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/memory, value: 64Mi}
