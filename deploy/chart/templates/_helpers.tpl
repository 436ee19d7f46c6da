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

{{- define "lahar.image" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* Not the scheduler's name, or its Service and its Deployment would select the agents. */}}
{{- define "lahar.agent.labels" -}}
app.kubernetes.io/name: lahar-agent
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "lahar.agent.metadata" -}}
name: {{ include "lahar.name" . }}-agent
labels:
  {{- include "lahar.agent.labels" . | nindent 2 }}
{{- end }}

{{- define "lahar.controller.labels" -}}
app.kubernetes.io/name: lahar-controller
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "lahar.controller.metadata" -}}
name: {{ include "lahar.name" . }}-controller
labels:
  {{- include "lahar.controller.labels" . | nindent 2 }}
{{- end }}

{{- define "lahar.leaseNamespace" -}}
{{- .Values.lease.namespace | default .Release.Namespace -}}
{{- end }}

{{- /*
The name of the Secret with the token for /metrics, or nothing if they are open to all.
`helm upgrade --reuse-values` can leave a value unset, so only `false` opens them.
*/}}
{{- define "lahar.metricsSecret" -}}
{{- if ne (toString (.Values.metrics).requireToken) "false" -}}
{{- (.Values.metrics).existingSecret | default (print (include "lahar.name" .) "-metrics") -}}
{{- end -}}
{{- end }}

{{- /* PromQL for a counter that has risen. `increase` alone misses the first count of a new series. */}}
{{- define "lahar.risen" -}}
increase({{ . }}[10m]) > 0 or ({{ . }} > 0 unless {{ . }} offset 10m)
{{- end }}

{{- /*
The annotations that say what to do about an alert. It takes the chart's context and the alert's name.
The runbook has no public address, so each alert carries its section as plain text. runbook.md is a link to that page.
*/}}
{{- define "lahar.runbook" -}}
{{- $chart := first . -}}
{{- $alert := last . -}}
{{- $section := $chart.Files.Get "runbook.md" | splitList (printf "\n### %s\n" $alert) | last | splitList "\n#" | first -}}
{{- $unlinked := regexReplaceAll `\[([^\]]*)\]\([^)]*\)` $section "${1}" -}}
description: {{ $unlinked | trim | replace "\n" " " | quote }}
{{- with $chart.Values.monitoring.runbookUrl }}
runbook_url: {{ print . "#" (lower $alert) | quote }}
{{- end }}
{{- end }}
