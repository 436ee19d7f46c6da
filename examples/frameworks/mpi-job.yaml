apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: train}
spec:
  slotsPerWorker: 8
  runPolicy:
    schedulingPolicy: {queue: research}
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers: [{name: main, image: train, command: [mpirun, train], resources: {limits: {cpu: 1}}}]
    Worker:
      replicas: 2
      template:
        spec:
          containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]
