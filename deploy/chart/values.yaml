# docs/installing.md explains each value.

image:
  repository: lahar
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Only report what would be done: one replica, a read-only role, no Lease and no controllers.
dryRun: false
replicas: 2
schedulerNames: [volcano]
controllers: [podgroup, queue]
extraArgs: []

# Takes effect without a restart. This is what Volcano's chart installs.
configuration: |
  actions: enqueue, allocate, backfill
  tiers:
    - plugins:
        - name: priority
        - name: gang
          enablePreemptable: false
        - name: conformance
    - plugins:
        - name: overcommit
        - name: drf
          enablePreemptable: false
        - name: predicates
        - name: proportion
        - name: nodeorder
        - name: binpack

# In place of `configuration`. It must be in the release's namespace.
existingConfigMap:
  name: ""
  key: volcano-scheduler.conf

# A ConfigMap of Python files with plugins of your own: see docs/plugins.md.
pluginsConfigMap: ""

lease:
  name: volcano
  namespace: "" # The release's.

# Runs Volcano Jobs in place of Volcano's controller manager: see docs/controller.md. Off in a dry run.
jobController:
  enabled: false
  resources:
    requests:
      cpu: 100m
      memory: 256Mi

# The node agent, as a DaemonSet: see docs/agent.md.
agent:
  enabled: false
  dryRun: true
  configuration: {}
  kubelet:
    port: 10250
    insecureTLS: false
  pluginsConfigMap: ""
  resources:
    requests:
      cpu: 20m
      memory: 128Mi
  priorityClassName: system-node-critical
  nodeSelector: {}

# Policies that keep tenants from changing a started job's queue and guards, and from closing queues. Off in a dry run.
admissionPolicies: true
# A policy that ties the label lahar.sh/user to whoever creates the job. Without it, that label is trusted.
userPolicy: false

# The scheduler's metrics name every job, so it serves them only for a bearer token.
metrics:
  requireToken: true
  existingSecret: "" # A Secret of your own with the key `token`, in place of the one that the chart creates.

# Monitors and alerts for the Prometheus Operator, and a dashboard for Grafana.
monitoring:
  enabled: false
  labels: {}
  longestWaitSeconds: 21600
  runbookUrl: "" # Each alert says what to do. It also links to its section of docs/runbook.md, if that is served here.
  dashboard:
    enabled: true
    namespace: "" # The release's.
    labels: {} # Those that Grafana's sidecar looks for. Else grafana_dashboard: "1".

resources:
  requests:
    cpu: 500m
    memory: 512Mi
priorityClassName: system-cluster-critical
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
