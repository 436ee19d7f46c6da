{{- /*
GKE admits a pod of a system priority class only to a namespace that has a quota for that class.
This quota is there to satisfy that rule, and is too large to limit anything.
*/ -}}
{{- $classes := list }}
{{- range list "system-cluster-critical" "system-node-critical" }}
{{- if or (eq . $.Values.priorityClassName) (and $.Values.agent.enabled (eq . $.Values.agent.priorityClassName)) }}
{{- $classes = append $classes . }}
{{- end }}
{{- end }}
{{- if $classes }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "lahar.metadata" . | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $classes }}}
{{- end }}
