{{- define "cluster.api" -}}
{{ if .Values.legacy }}v1beta1{{ else }}v1beta2{{ end }}
{{- end }}

{{- define "cluster.controlPlaneKind" -}}
KubeadmControlPlane
{{- end }}
