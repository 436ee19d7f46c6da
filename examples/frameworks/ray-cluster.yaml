apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train
  labels: {volcano.sh/queue-name: research}
spec:
  headGroupSpec:
    template:
      spec:
        containers: [{name: head, image: rayproject/ray, resources: {limits: {cpu: 2}}}]
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      template:
        spec:
          containers: [{name: main, image: rayproject/ray, resources: {limits: {nvidia.com/gpu: 8}}}]
