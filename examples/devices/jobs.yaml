apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-h100}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: h100, count: 2}
---
# Each pod of a workload gets a claim of its own, made from the template.
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec:
  template:
    spec:
      schedulerName: volcano
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: two-h100}]
      containers:
        - {name: main, image: busybox, resources: {requests: {cpu: 8}, claims: [{name: gpus}]}}
---
# Two H100 are left for this one, but its queue may hold only one.
apiVersion: batch/v1
kind: Job
metadata: {name: thesis}
spec:
  template:
    metadata:
      annotations: {scheduling.volcano.sh/queue-name: students}
    spec:
      schedulerName: volcano
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: two-h100}]
      containers:
        - {name: main, image: busybox, resources: {requests: {cpu: 8}, claims: [{name: gpus}]}}
