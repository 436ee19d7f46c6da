apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  scope: Cluster
  names:
    kind: Queue
    listKind: QueueList
    singular: queue
    plural: queues
    shortNames: [q, queue-v1beta1]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: GPUs, type: string, jsonPath: '.status.allocated.nvidia\.com/gpu'}
        - {name: CPU, type: string, jsonPath: .status.allocated.cpu}
        - {name: Memory, type: string, jsonPath: .status.allocated.memory}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Priority, type: integer, jsonPath: .spec.priority, priority: 1}
      schema:
        openAPIV3Schema:
          description: A team's part of the cluster, and the line in which its PodGroups wait for it.
          type: object
          x-kubernetes-validations:
            - fieldPath: .spec.parent
              message: a queue cannot be its own parent
              rule: self.metadata.name == 'root' || self.?spec.?parent.orValue('') != self.metadata.name
            - fieldPath: .spec
              message: the capability, deserved and guarantee of root cannot be changed
              rule: >-
                self.metadata.name != 'root' ||
                has(self.spec.capability) == has(oldSelf.spec.capability) &&
                (!has(self.spec.capability) || self.spec.capability == oldSelf.spec.capability) &&
                has(self.spec.deserved) == has(oldSelf.spec.deserved) &&
                (!has(self.spec.deserved) || self.spec.deserved == oldSelf.spec.deserved) &&
                has(self.spec.?guarantee.resource) == has(oldSelf.spec.?guarantee.resource) &&
                (!has(self.spec.?guarantee.resource) || self.spec.guarantee.resource == oldSelf.spec.guarantee.resource)
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What the queue is entitled to, and what it may not exceed.
              type: object
              default: {}
              # An amount is a string or an integer, and quantity() takes only the first. Rules run even where a pattern
              # fails, so each keeps away from an exponent such as that of 1e999999999, which would hang the server.
              # `[x].all(name, ...)` names a value. Servers before 1.34 find these rules too costly without it.
              x-kubernetes-validations:
                - fieldPath: .deserved
                  message: must name each resource of the guarantee, with at least that amount
                  rule: >-
                    !has(self.guarantee) || !has(self.guarantee.resource) || self.guarantee.resource.all(name,
                      has(self.deserved) && name in self.deserved &&
                      [self.guarantee.resource[name]].all(low, [self.deserved[name]].all(high,
                        !(type(high) == string && !high.matches('[eE].{5}') ? quantity(high) : quantity('0').add(int(high)))
                        .isLessThan(
                          type(low) == string && !low.matches('[eE].{5}') ? quantity(low) : quantity('0').add(int(low))))))
                - fieldPath: .deserved
                  message: must not be more than the capability, in any resource
                  rule: >-
                    !has(self.deserved) || !has(self.capability) || self.deserved.all(name,
                      !(name in self.capability) ||
                      [self.deserved[name]].all(low, [self.capability[name]].all(high,
                        !(type(high) == string && !high.matches('[eE].{5}') ? quantity(high) : quantity('0').add(int(high)))
                        .isLessThan(
                          type(low) == string && !low.matches('[eE].{5}') ? quantity(low) : quantity('0').add(int(low))))))
              properties:
                weight:
                  description: Under the proportion plugin, contested room is divided in the ratio of the weights.
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 65535
                  default: 1
                capability:
                  description: The most that the queue's pods may hold together. A resource left out has no limit.
                  <<: &amounts
                    type: object
                    # The API server takes a rule only if these two limits bound its cost.
                    maxProperties: 256
                    additionalProperties:
                      <<: &quantity
                        x-kubernetes-int-or-string: true
                        anyOf: [{type: integer}, {type: string}]
                        pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$'
                      maxLength: 64
                    x-kubernetes-validations:
                      - message: an amount must not be negative
                        rule: >-
                          self.all(name, [self[name]].all(amount,
                            type(amount) == string ? !amount.matches('^-[0.]*[1-9]') : amount >= 0))
                      - message: pods and devices, such as nvidia.com/gpu, are counted in whole numbers
                        rule: >-
                          self.all(name, [self[name]].all(amount,
                            !(name == 'pods' || name.contains('/') && !name.contains('kubernetes.io/')) ||
                            name.startsWith('gpu.lahar.sh/') ||
                            type(amount) == int || amount.matches('[eE].{5}') ||
                            [quantity(amount).asApproximateFloat()].all(number,
                              number > 1e12 || int(number * 1000.0 + 0.5) % 1000 == 0)))
                deserved:
                  description: Under the capacity plugin, the queue's share. What it holds beyond this is borrowed.
                  <<: *amounts
                guarantee:
                  description: Room that other queues may not use, even while it is idle.
                  type: object
                  properties:
                    resource: *amounts
                reclaimable:
                  description: Whether other queues may take back what this one has borrowed. They may unless it is false.
                  type: boolean
                  default: true
                priority:
                  description: Queues with a higher one are served first.
                  type: integer
                  format: int32
                  minimum: 0
                parent:
                  description: The queue above this one in the tree. Left out, it is root.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                affinity:
                  description: For the nodegroup plugin, where the queue's pods may run.
                  type: object
                  properties:
                    nodeGroupAffinity:
                      description: Node groups to keep to.
                      type: object
                      properties: &nodeGroups
                        requiredDuringSchedulingIgnoredDuringExecution: {type: array, items: {type: string}}
                        preferredDuringSchedulingIgnoredDuringExecution: {type: array, items: {type: string}}
                    nodeGroupAntiAffinity:
                      description: Node groups to keep off.
                      type: object
                      properties: *nodeGroups
                dequeueStrategy:
                  description: Whether a group that cannot start should hold up those behind it (fifo) or not (traverse).
                  type: string
                  enum: [fifo, traverse]
                  default: traverse
                type:
                  description: Kept for other controllers. It has no effect on scheduling.
                  type: string
                  maxLength: 253
                extendClusters:
                  description: Kept for controllers that span clusters. It has no effect on scheduling.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      weight: {type: integer, format: int32}
                      capacity: {type: object, additionalProperties: *quantity}
            status:
              description: What the queue holds, and how many groups it has in each phase.
              type: object
              properties:
                state:
                  description: Only an open queue admits and starts groups.
                  type: string
                  enum: [Open, Closed, Closing, Unknown]
                allocated:
                  description: What the pods of this queue and of those below it hold now.
                  type: object
                  additionalProperties: *quantity
                pending: &groups {description: PodGroups in this phase., type: integer, format: int32, minimum: 0}
                inqueue: *groups
                running: *groups
                unknown: *groups
                completed: *groups
                reservation:
                  description: Nodes and room set aside for the queue.
                  type: object
                  properties:
                    nodes: {type: array, items: {type: string}}
                    resource: {type: object, additionalProperties: *quantity}
