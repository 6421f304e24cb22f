# Health checks for Flux 2.5 or later. Merge them into the Kustomization that applies your clusters.
spec:
  wait: true
  healthCheckExprs:
    - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlane
      inProgress: >-
        status.observedGeneration != metadata.generation || status.conditions.exists(c,
        c.type in ['RollingOut', 'ScalingUp', 'ScalingDown', 'Remediating'] && c.status == 'True')
      failed: >-
        status.conditions.exists(c,
        c.type in ['EtcdClusterHealthy', 'ControlPlaneComponentsHealthy'] && c.status == 'False')
      current: status.conditions.exists(c, c.type == 'Available' && c.status == 'True')
    - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanRestore
      failed: status.conditions.exists(c, c.type == 'Completed' && c.reason == 'Refused')
      current: status.conditions.exists(c, c.type == 'Completed' && c.status == 'True')
