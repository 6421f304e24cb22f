# For a Prometheus with no operator, `spec` is a rule file as it stands.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: capstan
spec:
  groups:
    - name: capstan-clusters
      rules:
        - alert: CapstanUnavailable
          expr: max by (namespace, cluster) (capstan_cluster_problem{problem="Unavailable"})
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "The control plane of {{ $labels.namespace }}/{{ $labels.cluster }} is not available"
            runbook_url: docs/troubleshooting.md#capstanunavailable
        - alert: CapstanEtcdUnhealthy
          expr: max by (namespace, cluster) (capstan_cluster_problem{problem="EtcdUnhealthy"})
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "An etcd member of {{ $labels.namespace }}/{{ $labels.cluster }} is down, or has an alarm"
            runbook_url: docs/troubleshooting.md#capstanetcdunhealthy
        - alert: CapstanComponentsUnhealthy
          expr: max by (namespace, cluster) (capstan_cluster_problem{problem="ComponentsUnhealthy"})
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "A control-plane pod of {{ $labels.namespace }}/{{ $labels.cluster }} is failing"
            runbook_url: docs/troubleshooting.md#capstancomponentsunhealthy
        - alert: CapstanStuck
          expr: max by (namespace, cluster) (capstan_cluster_problem{problem="Stuck"})
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "The control plane of {{ $labels.namespace }}/{{ $labels.cluster }} makes no progress"
            runbook_url: docs/troubleshooting.md#capstanstuck
        - alert: CapstanCertificatesExpiring
          expr: max by (namespace, cluster) (capstan_cluster_problem{problem="CertificatesExpiring"})
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "A machine's certificates in {{ $labels.namespace }}/{{ $labels.cluster }} expire soon"
            runbook_url: docs/troubleshooting.md#capstancertificatesexpiring
        - alert: CapstanWorkersUnavailable
          expr: max by (namespace, cluster) (capstan_cluster_problem{problem="WorkersUnavailable"})
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "Too few workers of {{ $labels.namespace }}/{{ $labels.cluster }} are available"
            runbook_url: docs/troubleshooting.md#capstanworkersunavailable
        - alert: CapstanWorkersStuck
          expr: |
            max by (namespace, cluster) (capstan_cluster_outdated_workers) > 0
            and max by (namespace, cluster) (capstan_cluster_outdated_workers offset 1h) > 0
            unless max by (namespace, cluster) (changes(capstan_cluster_outdated_workers[1h])) > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "No outdated worker of {{ $labels.namespace }}/{{ $labels.cluster }} has been replaced for an hour"
            runbook_url: docs/troubleshooting.md#capstanworkersstuck
        - alert: CapstanSnapshotLate
          expr: max by (namespace, cluster) (capstan_cluster_problem{problem="SnapshotLate"})
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "A snapshot of {{ $labels.namespace }}/{{ $labels.cluster }} is late, or has failed"
            runbook_url: docs/troubleshooting.md#capstansnapshotlate
        - alert: CapstanAuthoritiesExpiring
          expr: max by (namespace, cluster) (capstan_cluster_problem{problem="AuthoritiesExpiring"})
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "A CA of {{ $labels.namespace }}/{{ $labels.cluster }} expires within a year"
            runbook_url: docs/troubleshooting.md#capstanauthoritiesexpiring
    - name: capstan-operators
      rules:
        - alert: CapstanOperatorDown
          expr: max by (job) (up{job=~"capstan-.+"}) == 0 or absent(up{job=~"capstan-.+"})
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No replica of {{ or $labels.job \"any Capstan operator\" }} answers"
            runbook_url: docs/troubleshooting.md#capstanoperatordown
        - alert: CapstanNoLeader
          expr: max by (job) (capstan_leader) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No replica of {{ $labels.job }} does the work"
            runbook_url: docs/troubleshooting.md#capstannoleader
        - alert: CapstanPassesFailing
          expr: sum by (job, kind) (rate(capstan_reconciles_total{result="error"}[10m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.job }} keeps failing on a {{ $labels.kind }}"
            runbook_url: docs/troubleshooting.md#capstanpassesfailing
        - alert: CapstanUnreadableObject
          expr: max by (kind, object_namespace, name) (capstan_unreadable_objects) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A {{ $labels.kind }} of {{ $labels.object_namespace }}/{{ $labels.name }} cannot be read"
            runbook_url: docs/troubleshooting.md#capstanunreadableobject
        - alert: CapstanWatchFailing
          expr: max by (job, kind) (capstan_failing_watches{target="management"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.job }} cannot watch {{ $labels.kind }}"
            runbook_url: docs/troubleshooting.md#capstanwatchfailing
