# The cloud controllers inside a workload cluster. They need the ConfigMap and the Secret kube-system/capstan-ccm.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
labels:
  - pairs:
      app.kubernetes.io/name: capstan-ccm
    includeSelectors: true
images:
  - {name: capstan, newName: localhost/capstan-ccm, newTag: v0.1.0}
resources:
  - rbac.yaml
  - deployment.yaml
