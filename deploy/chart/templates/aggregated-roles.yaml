{{- /*
What `lahar jobs` and `lahar explain` read. Kubernetes adds these rules to its own roles view, edit and admin.
Queues are in no namespace, so only a ClusterRoleBinding lets anybody read them.
*/ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "lahar.name" . }}-reader
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, queues], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get, list, watch]}
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch]}
