# For a Prometheus Operator, and a Grafana that loads labelled ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: monitoring
resources:
  - alerts.yaml
  - service-monitor.yaml
configMapGenerator:
  - name: capstan-dashboard
    files: [capstan.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
