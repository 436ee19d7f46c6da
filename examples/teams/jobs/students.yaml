# Ada submits two jobs of 4 GPUs, Ben one that needs an H100, and Cleo one of three days.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: ada-1, namespace: students, labels: {lahar.sh/user: ada}}
spec:
  queue: students
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 4}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: ada-2, namespace: students, labels: {lahar.sh/user: ada}}
spec:
  queue: students
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 4}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: ben, namespace: students, labels: {lahar.sh/user: ben}}
spec:
  queue: students
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100}
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: cleo, namespace: students, labels: {lahar.sh/user: cleo}, annotations: {lahar.sh/runtime: 3d}}
spec:
  queue: students
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}}]
