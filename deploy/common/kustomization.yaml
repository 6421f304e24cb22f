# What every provider installs. Each adds its own name as a suffix, so the three never collide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
  - serving.yaml
