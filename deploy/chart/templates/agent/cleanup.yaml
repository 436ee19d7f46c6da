{{- /*
Lifts the taints that the agents have left, after `helm uninstall` or an upgrade that stops them from acting. Their own
account may no longer do that by then. The role that is still installed tells whether they have been acting.
*/ -}}
{{- $willAct := and .Values.agent.enabled (not .Values.agent.dryRun) -}}
{{- $hasActed := false -}}
{{- if .Release.IsUpgrade -}}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (print (include "lahar.name" .) "-agent")).rules -}}
{{- $hasActed = or $hasActed (has "pods/eviction" .resources) -}}
{{- end -}}
{{- end -}}
{{- if or $willAct $hasActed -}}
{{- $name := print (include "lahar.name" .) "-agent-cleanup" -}}
{{- $when := $willAct | ternary "post-delete" "post-upgrade" -}}
{{- $hook := dict "helm.sh/hook" $when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" -}}
{{- $metadata := dict "name" $name "annotations" $hook -}}
{{- $namespaced := merge (dict "namespace" .Release.Namespace) $metadata -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $namespaced }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  activeDeadlineSeconds: 240
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists, effect: NoSchedule}]
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cleanup
          {{- include "lahar.image" . | nindent 10 }}
          args: [agent, --lift-taints]
{{- end }}
