{{- /* docs/controller.md says what each right is for. A test keeps the two equal. */ -}}
{{- if and (.Values.jobController).enabled (not .Values.dryRun) -}}
{{- $name := print (include "lahar.name" .) "-controller" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lahar.controller.metadata" . | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "lahar.controller.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list, watch, patch, delete]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs/status, jobs/finalizers], verbs: [update]}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [list, watch, delete]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create, delete]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get], resourceNames: [vc-controller-manager]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lahar.controller.metadata" . | nindent 2 }}
  namespace: {{ include "lahar.leaseNamespace" . | quote }}
rules:
  # RBAC cannot limit a creation to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [lahar-controller]}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "lahar.controller.metadata" $ | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ include "lahar.leaseNamespace" $ | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
