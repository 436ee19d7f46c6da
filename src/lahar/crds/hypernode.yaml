apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypernodes.topology.volcano.sh
spec:
  group: topology.volcano.sh
  scope: Cluster
  names:
    kind: HyperNode
    listKind: HyperNodeList
    singular: hypernode
    plural: hypernodes
    shortNames: [hn]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Tier, type: integer, jsonPath: .spec.tier}
        - {name: TierName, type: string, jsonPath: .spec.tierName}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Nodes that are close to each other in the network, such as those of one rack.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [tier, members]
              properties:
                tier:
                  description: The lower, the closer its nodes are.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                tierName:
                  description: A name by which a PodGroup can ask for this tier.
                  type: string
                  maxLength: 253
                members:
                  description: Its own nodes, and the HyperNodes of lower tiers whose nodes it has too.
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [type, selector]
                    x-kubernetes-validations:
                      - rule: "self.type == 'Node' || has(self.selector.exactMatch)"
                        message: a HyperNode can be selected by exactMatch only
                    properties:
                      type:
                        type: string
                        enum: [Node, HyperNode]
                      selector:
                        description: Exactly one of these.
                        type: object
                        minProperties: 1
                        maxProperties: 1
                        properties:
                          exactMatch:
                            type: object
                            required: [name]
                            properties:
                              name: {type: string, minLength: 1, maxLength: 253}
                          regexMatch:
                            description: An RE2 pattern, sought anywhere in a node's name.
                            type: object
                            required: [pattern]
                            properties:
                              pattern: {type: string, minLength: 1}
                          labelMatch:
                            description: An empty one matches no node.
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
                                    operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                    values: {type: array, items: {type: string}, x-kubernetes-list-type: atomic}
            status:
              description: Left to whichever controller makes the HyperNodes. Lahar neither reads nor writes it.
              type: object
              x-kubernetes-preserve-unknown-fields: true
