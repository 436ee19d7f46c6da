{{- if and (.Values.jobController).enabled (not .Values.dryRun) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lahar.controller.metadata" . | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "lahar.controller.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lahar.controller.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "lahar.name" . }}-controller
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
              {{- include "lahar.controller.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          {{- include "lahar.image" . | nindent 10 }}
          args:
            - controller
            - --leader-elect-resource-namespace={{ include "lahar.leaseNamespace" . }}
            - --healthz-address=:11251
            - --listen-address=:8080
            - --log-format=json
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
          resources: {{ .Values.jobController.resources | default dict | toJson }}
{{- end }}
