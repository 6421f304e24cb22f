apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: capstan
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - key: cluster.x-k8s.io/provider
        operator: In
        values:
          - bootstrap-capstan
          - bootstrap-capstan-kubeadm
          - control-plane-capstan
          - control-plane-capstan-kubeadm
          - infrastructure-capstan
  endpoints:
    - port: metrics
      interval: 30s
      # A cluster's `namespace` would otherwise give way to the operator's own.
      honorLabels: true
