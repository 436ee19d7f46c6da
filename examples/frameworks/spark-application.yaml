apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: etl}
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.0.0
  image: spark:4.0.0
  mainApplicationFile: local:///opt/etl.py
  batchScheduler: volcano
  batchSchedulerOptions: {queue: research}
  driver: {cores: 1, memory: 2g}
  executor: {instances: 2, cores: 8, memory: 16g}
