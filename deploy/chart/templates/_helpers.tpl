{{- define "lahar.name" -}}
{{- ternary .Release.Name (print .Release.Name "-lahar") (contains "lahar" .Release.Name) -}}
{{- end }}

{{- define "lahar.selector" -}}
app.kubernetes.io/name: lahar
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "lahar.labels" -}}
{{ include "lahar.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- /* Ends with the labels, so that more can follow. */}}
{{- define "lahar.metadata" -}}
name: {{ include "lahar.name" . }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "lahar.labels" . | nindent 2 }}
{{- end }}

{{- define "lahar.leaseNamespace" -}}
{{- .Values.lease.namespace | default .Release.Namespace -}}
{{- end }}

{{- /* PromQL for a counter that has risen. `increase` alone misses the first count of a new series. */}}
{{- define "lahar.risen" -}}
increase({{ . }}[10m]) > 0 or ({{ . }} > 0 unless {{ . }} offset 10m)
{{- end }}
