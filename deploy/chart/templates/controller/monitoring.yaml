{{- if and (.Values.jobController).enabled (not .Values.dryRun) .Values.monitoring.enabled -}}
{{- /* The label that the PodMonitor gives each series. */ -}}
{{- $ours := printf "job=\"%s/%s-controller\"" .Release.Namespace (include "lahar.name" .) -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "lahar.controller.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  namespace: {{ quote .Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "lahar.controller.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "lahar.controller.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  namespace: {{ quote .Release.Namespace }}
spec:
  groups:
    - name: lahar-controller
      rules:
        - alert: LaharControllerHasNoLeader
          expr: absent(lahar_controller_leader{ {{- $ours -}} } == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of Lahar's Job controller leads, so Volcano Jobs get no pods.
            {{- include "lahar.runbook" (list . "LaharControllerHasNoLeader") | nindent 12 }}
        - alert: LaharControllerStandsBy
          expr: max by (namespace) (lahar_controller_standing_by{ {{- $ours -}} }) == 1
          for: 1h
          labels: {severity: info}
          annotations:
            summary: Lahar's Job controller does nothing, since Volcano's is at work.
            {{- include "lahar.runbook" (list . "LaharControllerStandsBy") | nindent 12 }}
        - alert: LaharControllerFails
          expr: {{ include "lahar.risen" (printf "lahar_controller_failures_total{%s}" $ours) }}
          labels: {severity: warning}
          annotations:
            summary: Lahar's Job controller has failed on a job, which is a bug in Lahar. Its log names the job.
            {{- include "lahar.runbook" (list . "LaharControllerFails") | nindent 12 }}
{{- end }}
