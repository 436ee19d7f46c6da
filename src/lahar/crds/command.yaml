apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: commands.bus.volcano.sh
spec:
  group: bus.volcano.sh
  scope: Namespaced
  names:
    kind: Command
    listKind: CommandList
    singular: command
    plural: commands
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Action, type: string, jsonPath: .action}
        - {name: Kind, type: string, jsonPath: .target.kind}
        - {name: Target, type: string, jsonPath: .target.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: An order to a controller, which carries it out and deletes it.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            action:
              description: What to do. A Queue takes OpenQueue and CloseQueue.
              type: string
            target:
              description: What to do it to, written as an owner reference.
              type: object
              x-kubernetes-map-type: atomic
              required: [apiVersion, kind, name, uid]
              properties:
                apiVersion: {type: string}
                kind: {type: string}
                name: {type: string}
                uid: {type: string}
                controller: {type: boolean}
                blockOwnerDeletion: {type: boolean}
            reason: {description: "Why, in one word.", type: string}
            message: {description: "Why, at length.", type: string}
