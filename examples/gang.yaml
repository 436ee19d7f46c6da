# Four workers with four GPUs each. They start together or not at all.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: training}
spec:
  minMember: 4
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: worker-0
      annotations: &member {scheduling.k8s.io/group-name: training}
    spec: &worker
      schedulerName: volcano
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 4}
  - {apiVersion: v1, kind: Pod, metadata: {name: worker-1, annotations: *member}, spec: *worker}
  - {apiVersion: v1, kind: Pod, metadata: {name: worker-2, annotations: *member}, spec: *worker}
  - {apiVersion: v1, kind: Pod, metadata: {name: worker-3, annotations: *member}, spec: *worker}
