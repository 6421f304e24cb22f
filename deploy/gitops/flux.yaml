# Health checks for Flux 2.5 or later. Merge them into the Kustomization that applies your clusters.
spec:
  wait: true
  healthCheckExprs:
    - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlane
      # A fault cannot be told from a machine that is still starting, so only the time-out fails this check.
      inProgress: >-
        !has(status.observedGeneration) || status.conditions.exists(c,
        c.type in ['RollingOut', 'ScalingUp', 'ScalingDown', 'Remediating'] && c.status == 'True' ||
        c.type in ['EtcdClusterHealthy', 'ControlPlaneComponentsHealthy'] && c.status == 'False')
      current: >-
        ['Available', 'MachinesReady'].all(name, status.conditions.exists(c, c.type == name && c.status == 'True'))
    - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanRestore
      failed: status.conditions.exists(c, c.type == 'Completed' && c.reason == 'Refused')
      current: status.conditions.exists(c, c.type == 'Completed' && c.status == 'True')
