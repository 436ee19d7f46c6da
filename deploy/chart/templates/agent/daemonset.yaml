{{- if .Values.agent.enabled -}}
{{- $agent := .Values.agent -}}
{{- $name := print (include "lahar.name" .) "-agent" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lahar.agent.metadata" . | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
data:
  {{- dict "agent.yaml" (toYaml $agent.configuration) | toYaml | nindent 2 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "lahar.agent.metadata" . | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "lahar.agent.labels" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "lahar.agent.labels" . | nindent 8 }}
      annotations:
        # A new configuration is rolled out, so one that is refused stops at the first nodes.
        checksum/configuration: {{ toYaml $agent.configuration | sha256sum | quote }}
        {{- if not .Values.monitoring.enabled }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ quote $agent.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ merge (dict) $agent.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
      # Its own taints among them, which nothing else would lift.
      tolerations: [{operator: Exists}]
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          {{- include "lahar.image" . | nindent 10 }}
          args:
            - agent
            - --node=$(NODE)
            - --config=/etc/lahar/agent.yaml
            - --cgroup-root=/host/cgroup
            - --budget-lease={{ .Release.Namespace }}/{{ $name }}
            - --healthz-address=:11251
            - --listen-address=:8080
            - --log-format=json
            {{- if $agent.kubelet.port }}
            - --kubelet-address=$(HOST_IP):{{ $agent.kubelet.port }}
            {{- end }}
            {{- if $agent.kubelet.insecureTLS }}
            - --kubelet-insecure-tls
            {{- end }}
            {{- if $agent.pluginsConfigMap }}
            - --plugins-dir=/etc/lahar-plugins
            {{- end }}
            {{- if $agent.dryRun }}
            - --dry-run
            {{- end }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports:
            - {name: health, containerPort: 11251}
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          resources: {{ toJson $agent.resources }}
          volumeMounts:
            - {name: configuration, mountPath: /etc/lahar, readOnly: true}
            # A container's own /proc and /sys show the whole machine, but its cgroups only itself.
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true}
            {{- if $agent.pluginsConfigMap }}
            - {name: plugins, mountPath: /etc/lahar-plugins, readOnly: true}
            {{- end }}
      volumes:
        - {name: configuration, configMap: {name: {{ $name }}}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- if $agent.pluginsConfigMap }}
        - {name: plugins, configMap: {name: {{ quote $agent.pluginsConfigMap }}}}
        {{- end }}
{{- if .Values.monitoring.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "lahar.agent.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  namespace: {{ quote .Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "lahar.agent.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
