{{- /* docs/agent.md says what each right is for. A test keeps the two equal. */ -}}
{{- if .Values.agent.enabled -}}
{{- $name := print (include "lahar.name" .) "-agent" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lahar.agent.metadata" . | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "lahar.agent.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [get]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- if .Values.agent.kubelet.port }}
  - {apiGroups: [""], resources: [nodes/stats], verbs: [get]}
  {{- end }}
  {{- if not .Values.agent.dryRun }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lahar.agent.metadata" . | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
rules:
  # RBAC cannot limit a creation to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, patch], resourceNames: [{{ $name }}, {{ $name }}-dry-run]}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "lahar.agent.metadata" $ | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
