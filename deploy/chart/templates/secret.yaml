{{- /* The token for /metrics. It is drawn at random when the chart is installed, and an upgrade keeps it. */ -}}
{{- if and (include "lahar.metricsSecret" .) (not (.Values.metrics).existingSecret) }}
{{- $name := include "lahar.metricsSecret" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" "" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
data:
  token: {{ $stored | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
