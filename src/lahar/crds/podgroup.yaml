apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    singular: podgroup
    plural: podgroups
    shortNames: [pg, podgroup-v1beta1]
  versions:
    - name: v1beta1
      served: true
      storage: true
      # No status subresource: the controllers that create PodGroups write the status with the object.
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.phase}
        - {name: Minimum, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Unschedulable")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Priority, type: string, jsonPath: .spec.priorityClassName, priority: 1}
        - {name: Owner, type: string, jsonPath: '.metadata.ownerReferences[0].name', priority: 1}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Unschedulable")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            Pods that start together or not at all. A pod joins the group in its namespace that its
            scheduling.k8s.io/group-name annotation names.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What the group needs in order to start.
              type: object
              properties:
                minMember:
                  description: No pod is bound until this many can be.
                  type: integer
                  format: int32
                  minimum: 0
                minTaskMember:
                  description: >-
                    A minimum for each role, which a pod names in volcano.sh/task-spec.
                    Ignored if these add up to more than minMember.
                  type: object
                  additionalProperties: {type: integer, format: int32}
                minResources:
                  description: The room that the group must find in its queue to be admitted, even before it has pods.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$'
                queue:
                  description: >-
                    The Queue that the group waits in and is charged to. Volcano also has queues named namespace/name.
                    Lahar does not support those, and keeps their groups waiting.
                  type: string
                  default: default
                  maxLength: 253
                  pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                priorityClassName:
                  description: The PriorityClass that ranks this group among others. Its pods' own priorities do not.
                  type: string
                  maxLength: 253
                topologyAffinity:
                  description: >-
                    Volcano's rules for placing the group near to, or apart from, other groups. Lahar does not support
                    them. They are stored, so that a group with a required rule waits and is not placed against it.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                networkTopology: &networkTopology
                  description: How close to each other in the network the pods must be.
                  type: object
                  x-kubernetes-validations:
                    - rule: "!has(self.highestTierAllowed) || !has(self.highestTierName) || self.highestTierName == ''"
                      message: give highestTierAllowed or highestTierName, not both
                  properties:
                    mode:
                      description: Whether closeness is a condition (hard) or a wish (soft).
                      type: string
                      enum: [hard, soft]
                      default: hard
                    highestTierAllowed:
                      description: The pods share one network domain of this tier or a lower one.
                      type: integer
                      minimum: 0
                    highestTierName:
                      description: That tier by its name, in place of its number.
                      type: string
                      maxLength: 253
                subGroupPolicy:
                  description: Ways to divide the pods into smaller gangs, such as the replicas of a model.
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        description: Tells this policy from the group's others.
                        type: string
                        maxLength: 253
                      subGroupSize:
                        description: The pods that one subgroup needs.
                        type: integer
                        format: int32
                        minimum: 1
                        default: 1
                      minSubGroups:
                        description: The whole subgroups that the group needs.
                        type: integer
                        format: int32
                        minimum: 0
                        default: 0
                      labelSelector:
                        description: The pods that this policy divides.
                        type: object
                        x-kubernetes-map-type: atomic
                        properties:
                          matchLabels:
                            type: object
                            additionalProperties: {type: string}
                          matchExpressions:
                            type: array
                            x-kubernetes-list-type: atomic
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {type: string}
                                operator: {type: string}
                                values: {type: array, items: {type: string}, x-kubernetes-list-type: atomic}
                      matchLabelKeys:
                        description: Pods that agree on these labels form one subgroup.
                        type: array
                        items: {type: string}
                        x-kubernetes-list-type: atomic
                      networkTopology: *networkTopology
            status:
              description: How the group is doing, as the scheduler last saw it.
              type: object
              properties:
                phase:
                  description: >-
                    Pending until admitted, Inqueue until its minimum is bound, then Running and at last Completed.
                    Unknown if some pods run while the rest of its minimum cannot.
                  type: string
                  enum: [Pending, Running, Unknown, Inqueue, Completed]
                running: {description: Pods that run., type: integer, format: int32, minimum: 0}
                succeeded: {description: Pods that ended well., type: integer, format: int32, minimum: 0}
                failed: {description: Pods that ended badly., type: integer, format: int32, minimum: 0}
                conditions:
                  description: Whether the group was scheduled, and if not, why.
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      transitionID: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
