{{- /* `helm upgrade --reuse-values` can leave a value unset, so only `false` leaves the dashboard out. */ -}}
{{- $dashboard := .Values.monitoring.dashboard | default dict -}}
{{- if and .Values.monitoring.enabled (not .Values.dryRun) (ne (toString $dashboard.enabled) "false") -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lahar.name" . }}-dashboard
  namespace: {{ $dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
    {{- $dashboard.labels | default (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  lahar.json: {{ .Files.Get "dashboards/lahar.json" | quote }}
{{- end }}
