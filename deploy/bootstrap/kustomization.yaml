apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capstan-bootstrap-system
nameSuffix: -bootstrap
labels:
  - pairs:
      cluster.x-k8s.io/provider: bootstrap-capstan
    includeSelectors: true
images:
  - {name: capstan, newName: localhost/capstan-bootstrap, newTag: v0.1.0}
resources:
  - ../common
  - role
  - generated/crds.yaml
  - generated/webhooks.yaml
transformers:
  - ../common/wiring
