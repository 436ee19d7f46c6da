{{- $existing := .Values.existingConfigMap -}}
{{- $secret := include "lahar.metricsSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lahar.metadata" . | nindent 2 }}
spec:
  replicas: {{ ternary (min 1 .Values.replicas) .Values.replicas .Values.dryRun }}
  selector:
    matchLabels:
      {{- include "lahar.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lahar.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "lahar.name" . }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "lahar.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: lahar
          {{- include "lahar.image" . | nindent 10 }}
          args:
            - run
            - --scheduler-conf=/etc/lahar/volcano-scheduler.conf
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- if .Values.pluginsConfigMap }}
            - --plugins-dir=/etc/lahar-plugins
            {{- end }}
            - --enable-healthz=true
            - --healthz-address=:11251
            - --enable-metrics=true
            - --listen-address=:8080
            {{- if $secret }}
            - --metrics-token-file=/etc/lahar-metrics/token
            {{- end }}
            - --log-format=json
            {{- if .Values.dryRun }}
            - --dry-run
            {{- else }}
            - --controllers={{ join "," .Values.controllers | default "none" }}
            - --leader-elect=true
            - --leader-elect-resource-name={{ .Values.lease.name }}
            - --leader-elect-resource-namespace={{ include "lahar.leaseNamespace" . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: health, containerPort: 11251}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            # The whole folder: a file mounted by subPath never changes.
            - {name: configuration, mountPath: /etc/lahar, readOnly: true}
            # For the log level's socket and for state dumps.
            - {name: tmp, mountPath: /tmp}
            {{- if $secret }}
            - {name: metrics-token, mountPath: /etc/lahar-metrics, readOnly: true}
            {{- end }}
            {{- if .Values.pluginsConfigMap }}
            - {name: plugins, mountPath: /etc/lahar-plugins, readOnly: true}
            {{- end }}
      volumes:
        - name: configuration
          configMap:
            name: {{ $existing.name | default (include "lahar.name" .) | quote }}
            items:
              - key: {{ ternary "volcano-scheduler.conf" $existing.key (empty $existing.name) | quote }}
                path: volcano-scheduler.conf
        - name: tmp
          emptyDir: {}
        {{- if $secret }}
        - {name: metrics-token, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- if .Values.pluginsConfigMap }}
        - {name: plugins, configMap: {name: {{ quote .Values.pluginsConfigMap }}}}
        {{- end }}
