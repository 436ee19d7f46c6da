{{- if .Values.monitoring.enabled -}}
{{- /* The labels that the ServiceMonitor gives each series. */ -}}
{{- $ours := printf "job=%q, namespace=%q" (include "lahar.name" .) .Release.Namespace -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "lahar.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: lahar
      rules:
        - alert: LaharReplicaIsDown
          expr: up{ {{- $ours -}} } == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A replica of Lahar does not answer.
            {{- include "lahar.runbook" (list . "LaharReplicaIsDown") | nindent 12 }}
        - alert: LaharConfigurationIsRefused
          expr: lahar_configuration_stale{ {{- $ours -}} } == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Lahar runs on its last good configuration, and would not start again. Its log says what is wrong.
            {{- include "lahar.runbook" (list . "LaharConfigurationIsRefused") | nindent 12 }}
        - alert: LaharPluginFails
          expr: {{ include "lahar.risen" (printf "lahar_plugin_failures_total{%s}" $ours) }}
          labels: {severity: warning}
          annotations:
            summary: The plugin {{ "{{ $labels.plugin }}" }} has raised an error. Lahar's log has it.
            {{- include "lahar.runbook" (list . "LaharPluginFails") | nindent 12 }}
        - alert: LaharMissedAJob
          expr: {{ include "lahar.risen" (printf "lahar_audit_mismatches_total{%s}" $ours) }}
          labels: {severity: info}
          annotations:
            summary: A job that could start was found only by the audit, which is a bug in Lahar.
            {{- include "lahar.runbook" (list . "LaharMissedAJob") | nindent 12 }}
        {{- if not .Values.dryRun }}
        - alert: LaharHistoryIsNotStored
          expr: lahar_history_failing{ {{- $ours -}} } == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Lahar cannot read or write its history, so a restart would lose usage. Its log says why.
            {{- include "lahar.runbook" (list . "LaharHistoryIsNotStored") | nindent 12 }}
        - alert: LaharHasNoLeader
          expr: absent(lahar_leader{ {{- $ours -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of Lahar holds the Lease, so it schedules nothing.
            {{- include "lahar.runbook" (list . "LaharHasNoLeader") | nindent 12 }}
        - alert: LaharIsNotAlone
          expr: {{ include "lahar.risen" (printf "lahar_foreign_binds_total{%s}" $ours) }}
          labels: {severity: critical}
          annotations:
            summary: Another scheduler binds Lahar's pods, so nodes can be overfilled. Stop one of the two.
            {{- include "lahar.runbook" (list . "LaharIsNotAlone") | nindent 12 }}
        - alert: LaharDevicesClash
          expr: {{ include "lahar.risen" (printf "lahar_device_clashes_total{%s}" $ours) }}
          labels: {severity: warning}
          annotations:
            summary: A device of one of Lahar's pods was in another claim too. Let only one scheduler allocate from each pool.
            {{- include "lahar.runbook" (list . "LaharDevicesClash") | nindent 12 }}
        - alert: LaharBindsAreRefused
          expr: {{ include "lahar.risen" (printf "lahar_binds_total{%s, outcome=\"refused\"}" $ours) }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The API server keeps refusing binds. The pods' conditions say why.
            {{- include "lahar.runbook" (list . "LaharBindsAreRefused") | nindent 12 }}
        - alert: LaharEvictionsFail
          expr: {{ include "lahar.risen" (printf "lahar_evictions_total{%s, outcome=\"failed\"}" $ours) }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Evictions for {{ "{{ $labels.action }}" }} keep failing. The pods' EvictFailed Events say why.
            {{- include "lahar.runbook" (list . "LaharEvictionsFail") | nindent 12 }}
        - alert: LaharEvictionBudgetIsSpent
          expr: lahar_eviction_budget_used{ {{- $ours -}} } >= (lahar_eviction_budget_limit{ {{- $ours -}} } > 0)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The hourly budget is spent, so nothing more is evicted.
            {{- include "lahar.runbook" (list . "LaharEvictionBudgetIsSpent") | nindent 12 }}
        - alert: LaharBrakeIsLeftOn
          expr: max by (namespace, action, setting) (lahar_eviction_brake{ {{- $ours }}, setting!="on"})
          for: 24h
          labels: {severity: info}
          annotations:
            summary: Evictions for {{ "{{ $labels.action }}" }} have been set to {{ "{{ $labels.setting }}" }} for a day.
            {{- include "lahar.runbook" (list . "LaharBrakeIsLeftOn") | nindent 12 }}
        - alert: LaharGangStaysBroken
          expr: max by (namespace, queue_name) (lahar_broken_gangs{ {{- $ours -}} }) > 0
          for: 1h
          labels: {severity: info}
          annotations:
            summary: For an hour, some job in the queue {{ "{{ $labels.queue_name }}" }} has held nodes while under its minimum.
            {{- include "lahar.runbook" (list . "LaharGangStaysBroken") | nindent 12 }}
        - alert: LaharMaintenanceIsInvalid
          expr: lahar_maintenance_nodes{ {{- $ours }}, state="invalid"} > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A node's maintenance window cannot be read, so no job starts there.
            {{- include "lahar.runbook" (list . "LaharMaintenanceIsInvalid") | nindent 12 }}
        - alert: LaharQueueWaitsLong
          expr: max by (namespace, queue_name) (lahar_queue_oldest_wait_seconds{ {{- $ours -}} }) > {{ int64 .Values.monitoring.longestWaitSeconds }}
          for: 5m
          labels: {severity: info}
          annotations:
            summary: A job in the queue {{ "{{ $labels.queue_name }}" }} has waited {{ "{{ humanizeDuration $value }}" }}. Its PodGroup or its pods say why.
            {{- include "lahar.runbook" (list . "LaharQueueWaitsLong") | nindent 12 }}
        {{- end }}
{{- end }}
