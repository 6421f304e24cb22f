{{- range $name, $pool := .Values.pools }}
---
apiVersion: cluster.x-k8s.io/{{ include "cluster.api" $ }}
kind: MachineDeployment
metadata:
  name: {{ $name }}
spec:
  replicas: {{ $pool.replicas }}
  template:
    spec:
      bootstrap:
        configRef:
          kind: {{ $.Values.bootstrapKind | default "KubeadmConfigTemplate" }}
          name: {{ $name }}
---
apiVersion: bootstrap.cluster.x-k8s.io/{{ include "cluster.api" $ }}
kind: KubeadmConfigTemplate
metadata:
  name: {{ $name }}
spec:
  template:
    spec:
      {{- with $pool.commands }}
      preKubeadmCommands: {{ toJson . }}
      {{- end }}
      format: cloud-config
{{- end }}
