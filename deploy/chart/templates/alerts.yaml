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
            runbook_url: {{ include "lahar.runbook" (list . "LaharReplicaIsDown") }}
        - alert: LaharConfigurationIsRefused
          expr: lahar_configuration_stale{ {{- $ours -}} } == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Lahar runs on its last good configuration, and would not start again. Its log says what is wrong.
            runbook_url: {{ include "lahar.runbook" (list . "LaharConfigurationIsRefused") }}
        - alert: LaharPluginFails
          expr: {{ include "lahar.risen" (printf "lahar_plugin_failures_total{%s}" $ours) }}
          labels: {severity: warning}
          annotations:
            summary: The plugin {{ "{{ $labels.plugin }}" }} has raised an error. Lahar's log has it.
            runbook_url: {{ include "lahar.runbook" (list . "LaharPluginFails") }}
        - alert: LaharMissedAJob
          expr: {{ include "lahar.risen" (printf "lahar_audit_mismatches_total{%s}" $ours) }}
          labels: {severity: info}
          annotations:
            summary: A job that could start was found only by the audit, which is a bug in Lahar.
            runbook_url: {{ include "lahar.runbook" (list . "LaharMissedAJob") }}
        {{- if not .Values.dryRun }}
        - alert: LaharHistoryIsNotStored
          expr: lahar_history_failing{ {{- $ours -}} } == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Lahar cannot read or write its history, so a restart would lose usage. Its log says why.
            runbook_url: {{ include "lahar.runbook" (list . "LaharHistoryIsNotStored") }}
        - alert: LaharHasNoLeader
          expr: absent(lahar_leader{ {{- $ours -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of Lahar holds the Lease, so it schedules nothing.
            runbook_url: {{ include "lahar.runbook" (list . "LaharHasNoLeader") }}
        - alert: LaharIsNotAlone
          expr: {{ include "lahar.risen" (printf "lahar_foreign_binds_total{%s}" $ours) }}
          labels: {severity: critical}
          annotations:
            summary: Another scheduler binds Lahar's pods, so nodes can be overfilled. Stop one of the two.
            runbook_url: {{ include "lahar.runbook" (list . "LaharIsNotAlone") }}
        - alert: LaharDevicesClash
          expr: {{ include "lahar.risen" (printf "lahar_device_clashes_total{%s}" $ours) }}
          labels: {severity: warning}
          annotations:
            summary: A device of one of Lahar's pods was in another claim too. Let only one scheduler allocate from each pool.
            runbook_url: {{ include "lahar.runbook" (list . "LaharDevicesClash") }}
        - alert: LaharBindsAreRefused
          expr: {{ include "lahar.risen" (printf "lahar_binds_total{%s, outcome=\"refused\"}" $ours) }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The API server keeps refusing binds. The pods' conditions say why.
            runbook_url: {{ include "lahar.runbook" (list . "LaharBindsAreRefused") }}
        - alert: LaharEvictionsFail
          expr: {{ include "lahar.risen" (printf "lahar_evictions_total{%s, outcome=\"failed\"}" $ours) }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Evictions for {{ "{{ $labels.action }}" }} keep failing. The pods' EvictFailed Events say why.
            runbook_url: {{ include "lahar.runbook" (list . "LaharEvictionsFail") }}
        - alert: LaharEvictionBudgetIsSpent
          expr: lahar_eviction_budget_used{ {{- $ours -}} } >= (lahar_eviction_budget_limit{ {{- $ours -}} } > 0)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The hourly budget is spent, so nothing more is evicted.
            runbook_url: {{ include "lahar.runbook" (list . "LaharEvictionBudgetIsSpent") }}
        - alert: LaharBrakeIsLeftOn
          expr: max by (namespace, action, setting) (lahar_eviction_brake{ {{- $ours }}, setting!="on"})
          for: 24h
          labels: {severity: info}
          annotations:
            summary: Evictions for {{ "{{ $labels.action }}" }} have been set to {{ "{{ $labels.setting }}" }} for a day.
            runbook_url: {{ include "lahar.runbook" (list . "LaharBrakeIsLeftOn") }}
        - alert: LaharGangStaysBroken
          expr: max by (namespace, queue_name) (lahar_broken_gangs{ {{- $ours -}} }) > 0
          for: 1h
          labels: {severity: info}
          annotations:
            summary: For an hour, some job in the queue {{ "{{ $labels.queue_name }}" }} has held nodes while under its minimum.
            runbook_url: {{ include "lahar.runbook" (list . "LaharGangStaysBroken") }}
        - alert: LaharMaintenanceIsInvalid
          expr: lahar_maintenance_nodes{ {{- $ours }}, state="invalid"} > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A node's maintenance window cannot be read, so no job starts there.
            runbook_url: {{ include "lahar.runbook" (list . "LaharMaintenanceIsInvalid") }}
        - alert: LaharQueueWaitsLong
          expr: max by (namespace, queue_name) (lahar_queue_oldest_wait_seconds{ {{- $ours -}} }) > {{ int64 .Values.monitoring.longestWaitSeconds }}
          for: 5m
          labels: {severity: info}
          annotations:
            summary: A job in the queue {{ "{{ $labels.queue_name }}" }} has waited {{ "{{ humanizeDuration $value }}" }}. Its PodGroup or its pods say why.
            runbook_url: {{ include "lahar.runbook" (list . "LaharQueueWaitsLong") }}
        {{- end }}
{{- end }}
