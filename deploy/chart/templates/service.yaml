{{- $secret := include "lahar.metricsSecret" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "lahar.metadata" . | nindent 2 }}
  {{- if not (or .Values.monitoring.enabled $secret) }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
  {{- end }}
spec:
  selector:
    {{- include "lahar.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.monitoring.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "lahar.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "lahar.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- with $secret }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
{{- end }}
