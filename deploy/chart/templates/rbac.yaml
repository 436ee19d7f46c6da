{{- /* src/lahar/service/permissions.py says what each right is for. A test keeps the two equal. */ -}}
{{- $name := include "lahar.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lahar.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, queues], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [list]}
  {{- if not .Values.dryRun }}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, patch, create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, validatingadmissionpolicies]
    verbs: [list, watch]
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [get, patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [patch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [patch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [create, patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues/status], verbs: [patch]}
  {{- if has "podgroup" .Values.controllers }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create, delete]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
  {{- end }}
  {{- if has "queue" .Values.controllers }}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [get]}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [list, watch, delete]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- if not .Values.dryRun }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "lahar.leaseNamespace" . | quote }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit a creation to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [{{ quote .Values.lease.name }}]}
  # The history has a ConfigMap for each day and each month, so their names cannot be listed here.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "lahar.leaseNamespace" . | quote }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
