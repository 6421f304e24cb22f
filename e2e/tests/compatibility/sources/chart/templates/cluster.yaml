apiVersion: cluster.x-k8s.io/{{ include "cluster.api" . }}
kind: Cluster
metadata:
  name: {{ .Release.Name }}
spec:
  controlPlaneRef:
    kind: KubeadmControlPlane
{{- if .Values.legacy }}
    apiVersion: controlplane.cluster.x-k8s.io/v1beta1
{{- else }}
    apiGroup: controlplane.cluster.x-k8s.io
{{- end }}
    name: {{ .Release.Name }}
---
apiVersion: controlplane.cluster.x-k8s.io/{{ include "cluster.api" . }}
kind: {{ include "cluster.controlPlaneKind" . }}
metadata:
  name: {{ .Release.Name }}
spec:
  version: {{ .Values.version | quote }}
  kubeadmConfigSpec:
    files:
      - path: /etc/motd
        content: |
          {{ "{{ ds.meta_data.hostname }}" }} of {{ .Release.Name }}
