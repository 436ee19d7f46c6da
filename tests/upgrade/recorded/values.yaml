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

# A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}
  longestWaitSeconds: 21600

resources:
  requests:
    cpu: 500m
    memory: 512Mi
priorityClassName: system-cluster-critical
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
