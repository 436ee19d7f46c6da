apiVersion: v1
kind: List
items:
  - &queue
    apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: research}
    spec: {deserved: {nvidia.com/gpu: 40, cpu: 400, memory: 2560Gi}}
  - <<: *queue
    metadata: {name: vision}
    spec: {parent: research, deserved: {nvidia.com/gpu: 24, cpu: 240, memory: 1536Gi}}
  - <<: *queue
    metadata: {name: speech}
    spec: {parent: research, deserved: {nvidia.com/gpu: 16, cpu: 160, memory: 1Ti}, capability: {nvidia.com/gpu: 24}}
  - <<: *queue
    metadata: {name: default}
    spec: {deserved: {nvidia.com/gpu: 16, cpu: 400, memory: 2Ti}, guarantee: {resource: {nvidia.com/gpu: 4}}}
