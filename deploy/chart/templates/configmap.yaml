{{- if not .Values.existingConfigMap.name -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lahar.metadata" . | nindent 2 }}
data:
  {{- dict "volcano-scheduler.conf" .Values.configuration | toYaml | nindent 2 }}
{{- end }}
