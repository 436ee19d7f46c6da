{{- if and .Values.agent.enabled .Values.monitoring.enabled -}}
{{- /* The label that the PodMonitor gives each series. */ -}}
{{- $ours := printf "job=\"%s/%s-agent\"" .Release.Namespace (include "lahar.name" .) -}}
{{- $node := "{{ $labels.node }}" -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "lahar.agent.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  namespace: {{ quote .Release.Namespace }}
spec:
  groups:
    - name: lahar-agent
      rules:
        - alert: LaharAgentIsDown
          expr: up{ {{- $ours -}} } == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The agent on {{ $node }} does not answer. Its taints stay until it is back.
            {{- include "lahar.runbook" (list . "LaharAgentIsDown") | nindent 12 }}
        - alert: LaharAgentSeesNoPod
          expr: lahar_agent_pods{ {{- $ours }}, measured="true"} == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The agent on {{ $node }} can read no pod's cgroup, so it evicts none for memory or CPU.
            {{- include "lahar.runbook" (list . "LaharAgentSeesNoPod") | nindent 12 }}
        {{- if .Values.agent.kubelet.port }}
        - alert: LaharAgentSeesNoDisk
          expr: time() - lahar_agent_summary_timestamp_seconds{ {{- $ours -}} } > 120
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The agent on {{ $node }} cannot read the kubelet's summary. Its log says why.
            {{- include "lahar.runbook" (list . "LaharAgentSeesNoDisk") | nindent 12 }}
        {{- end }}
        - alert: LaharAgentPluginFails
          expr: {{ include "lahar.risen" (printf "lahar_agent_plugin_failures_total{%s}" $ours) }}
          labels: {severity: warning}
          annotations:
            summary: The plugin {{ "{{ $labels.plugin }}" }} fails on {{ $node }}. The node's PluginFailed Event says why.
            {{- include "lahar.runbook" (list . "LaharAgentPluginFails") | nindent 12 }}
        - alert: LaharAgentEvictionsFail
          expr: {{ include "lahar.risen" (printf "lahar_evictions_total{%s, outcome=\"failed\"}" $ours) }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Evictions from {{ $node }} keep failing. The pods' EvictFailed Events say why.
            {{- include "lahar.runbook" (list . "LaharAgentEvictionsFail") | nindent 12 }}
        - alert: LaharNodeStaysUnderPressure
          expr: lahar_agent_pressure{ {{- $ours }}, dry_run="false"} == 2
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: On {{ $node }}, {{ "{{ $labels.scope }}" }} stays past its hard threshold. Nobody may go, or the cluster's budget is spent.
            {{- include "lahar.runbook" (list . "LaharNodeStaysUnderPressure") | nindent 12 }}
{{- end }}
