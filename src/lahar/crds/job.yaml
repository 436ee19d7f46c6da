apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.batch.volcano.sh
spec:
  group: batch.volcano.sh
  scope: Namespaced
  names:
    kind: Job
    listKind: JobList
    singular: job
    plural: jobs
    shortNames: [vcjob, vj]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.state.phase}
        - {name: Minimum, type: integer, jsonPath: .status.minAvailable}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: Reason, type: string, jsonPath: .status.state.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.state.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: Tasks whose pods start as one gang, and policies for when they fail. `lahar controller` runs it.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}
            spec:
              description: What to run.
              type: object
              required: [tasks]
              x-kubernetes-validations:
                - rule: "!has(self.minAvailable) || self.minAvailable <= self.tasks.map(t, has(t.replicas) ? t.replicas : 0).sum()"
                  message: minAvailable is more than the tasks' replicas
              properties:
                schedulerName: {description: The scheduler of pods that name none., type: string, maxLength: 63, default: volcano}
                queue:
                  description: The Queue that the job waits in and is charged to.
                  type: string
                  default: default
                  maxLength: 253
                  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: the queue cannot be changed}
                    - {rule: self != 'root', message: the queue root takes no jobs}
                priorityClassName: {description: "The job's priority, and that of pods which name none.", type: string, maxLength: 253}
                minAvailable: {description: So many pods must start together. By default it is the sum of the tasks' minimums., type: integer, format: int32, minimum: 0}
                minSuccess: {description: The job is complete once so many pods have succeeded., type: integer, format: int32, minimum: 1}
                maxRetry: {description: The job fails in place of its restart of this number., type: integer, format: int32, minimum: 0, default: 3}
                ttlSecondsAfterFinished: {description: A finished job is deleted after so long., type: integer, format: int32, minimum: 0}
                runningEstimate: {description: "For how long it expects to run, such as 2h.", type: string, maxLength: 100}
                plugins:
                  description: The arguments of each job plugin.
                  type: object
                  maxProperties: 16
                  additionalProperties: {type: array, nullable: true, items: {type: string}}
                  x-kubernetes-validations:
                    - rule: self.all(name, name in ['env', 'svc', 'ssh', 'pytorch', 'tensorflow', 'mpi', 'ray', 'hcclrank'])
                      message: the plugins are env, svc, ssh, pytorch, tensorflow, mpi, ray and hcclrank
                policies:
                  description: What to do on an event for which the pod's task has no policy.
                  type: array
                  maxItems: 16
                  x-kubernetes-validations:
                    - rule: >-
                        ['PodFailed', 'PodEvicted', 'PodPending', 'TaskCompleted', 'TaskFailed', 'Unknown', '*'].all(name,
                        self.filter(p, (has(p.event) && p.event == name) || (has(p.events) && name in p.events)).size() <= 1)
                      message: an event may have only one policy
                    - rule: self.all(p, !has(p.exitCode) || self.exists_one(q, has(q.exitCode) && q.exitCode == p.exitCode))
                      message: an exit code may have only one policy
                    - rule: >-
                        !self.exists(p, (has(p.event) && p.event == '*') || (has(p.events) && '*' in p.events)) ||
                        self.filter(p, !has(p.exitCode)).size() == 1
                      message: a policy for * leaves no event for another
                  items:
                    type: object
                    required: [action]
                    x-kubernetes-validations:
                      - rule: (has(self.event) || (has(self.events) && self.events.size() > 0)) != has(self.exitCode)
                        message: a policy needs either events or an exitCode
                      - rule: "!has(self.exitCode) || self.exitCode != 0"
                        message: exitCode 0 is no failure
                    properties:
                      action:
                        description: What to do.
                        type: string
                        enum: [RestartJob, RestartTask, RestartPartition, RestartPod, AbortJob, ResumeJob, TerminateJob, CompleteJob]
                      event:
                        description: What to do it on.
                        type: string
                        maxLength: 16
                        enum: ["*", PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown, JobUpdated]
                      events:
                        description: The same, for several events.
                        type: array
                        maxItems: 16
                        items:
                          type: string
                          maxLength: 16
                          enum: ["*", PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown, JobUpdated]
                      exitCode: {description: The code with which a container of a failed pod ended., type: integer, format: int32}
                      timeout:
                        description: For how long the event must hold, such as 5m.
                        type: string
                        pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$'
                networkTopology:
                  description: How close to each other in the network the pods must be.
                  type: object
                  x-kubernetes-validations:
                    - rule: "!(has(self.highestTierAllowed) && has(self.highestTierName))"
                      message: give either highestTierAllowed or highestTierName
                  properties:
                    mode: {description: Whether that is a limit or a wish., type: string, enum: [hard, soft], default: hard}
                    highestTierAllowed: {description: The widest tier that the pods may span., type: integer, minimum: 0}
                    highestTierName: {description: "The same, by its name.", type: string, maxLength: 253}
                volumes:
                  description: Claims that every container mounts.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [mountPath]
                  maxItems: 256
                  items:
                    type: object
                    required: [mountPath]
                    x-kubernetes-validations:
                      # The controller writes the name of the claim that it makes beside the spec of that claim.
                      - rule: >-
                          has(self.volumeClaimName) ?
                          !has(self.volumeClaim) || self.volumeClaimName.matches('-pvc-[a-zA-Z0-9]{12}$') :
                          has(self.volumeClaim)
                        message: give either volumeClaimName or volumeClaim
                    properties:
                      mountPath: {description: Where to mount it., type: string, pattern: '^[^:]+$'}
                      volumeClaimName: {description: A claim that exists., type: string, maxLength: 253}
                      volumeClaim:
                        description: The spec of a new claim, which is deleted with the job.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                tasks:
                  description: The kinds of pod that the job has.
                  type: array
                  minItems: 1
                  maxItems: 256
                  x-kubernetes-validations:
                    - rule: self.all(t, !has(t.name) || self.exists_one(u, has(u.name) && u.name == t.name))
                      message: two tasks have the same name
                    - rule: >-
                        self.size() == oldSelf.size() && oldSelf.all(t, !has(t.name) || t.name.startsWith('default') ||
                        self.exists(u, has(u.name) && u.name == t.name))
                      message: tasks cannot be added, removed or renamed
                  items:
                    type: object
                    required: [template]
                    x-kubernetes-validations:
                      - rule: "!has(self.minAvailable) || self.minAvailable <= (has(self.replicas) ? self.replicas : 0)"
                        message: minAvailable is more than the task's replicas
                      - rule: >-
                          !has(self.partitionPolicy) || (has(self.replicas) &&
                          self.replicas == self.partitionPolicy.totalPartitions * self.partitionPolicy.partitionSize)
                        message: replicas must be totalPartitions times partitionSize
                    properties:
                      name:
                        description: Its pods are called JOB-NAME-INDEX.
                        type: string
                        maxLength: 63
                        pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                      replicas: {description: How many pods it has., type: integer, format: int32, minimum: 0}
                      minAvailable: {description: How many of them the gang needs. By default it needs all., type: integer, format: int32, minimum: 0}
                      maxRetry: {description: So many restarts of its containers raise TaskFailed., type: integer, format: int32, minimum: 0, default: 3}
                      topologyPolicy:
                        description: Its pods' NUMA policy. Lahar schedules only those with none.
                        type: string
                        enum: [none, best-effort, restricted, single-numa-node]
                      template:
                        description: A pod template. Every field is passed on, and is checked when the pod is created.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      dependsOn:
                        description: Its pods are created once these tasks have their minimums ready or succeeded.
                        type: object
                        properties:
                          name: {description: The tasks., type: array, items: {type: string}}
                          iteration: {description: Whether one of them will do., type: string, enum: [all, any]}
                      partitionPolicy:
                        description: Divides its pods into equal parts, each of which starts whole.
                        type: object
                        required: [totalPartitions, partitionSize]
                        x-kubernetes-validations:
                          - rule: self.minPartitions <= self.totalPartitions
                            message: minPartitions is more than totalPartitions
                        properties:
                          totalPartitions: {description: How many parts there are., type: integer, format: int32, minimum: 1}
                          partitionSize: {description: How many pods each has., type: integer, format: int32, minimum: 1}
                          minPartitions: {description: How many parts the gang needs., type: integer, format: int32, minimum: 0, default: 0}
                          networkTopology:
                            description: How close to each other in the network the pods must be.
                            type: object
                            x-kubernetes-validations:
                              - rule: "!(has(self.highestTierAllowed) && has(self.highestTierName))"
                                message: give either highestTierAllowed or highestTierName
                            properties:
                              mode: {description: Whether that is a limit or a wish., type: string, enum: [hard, soft], default: hard}
                              highestTierAllowed: {description: The widest tier that the pods may span., type: integer, minimum: 0}
                              highestTierName: {description: "The same, by its name.", type: string, maxLength: 253}
                      policies:
                        description: What to do on an event of this task.
                        type: array
                        maxItems: 16
                        x-kubernetes-validations:
                          - rule: >-
                              ['PodFailed', 'PodEvicted', 'PodPending', 'TaskCompleted', 'TaskFailed', 'Unknown', '*'].all(name,
                              self.filter(p, (has(p.event) && p.event == name) || (has(p.events) && name in p.events)).size() <= 1)
                            message: an event may have only one policy
                          - rule: self.all(p, !has(p.exitCode) || self.exists_one(q, has(q.exitCode) && q.exitCode == p.exitCode))
                            message: an exit code may have only one policy
                          - rule: >-
                              !self.exists(p, (has(p.event) && p.event == '*') || (has(p.events) && '*' in p.events)) ||
                              self.filter(p, !has(p.exitCode)).size() == 1
                            message: a policy for * leaves no event for another
                        items:
                          type: object
                          required: [action]
                          x-kubernetes-validations:
                            - rule: (has(self.event) || (has(self.events) && self.events.size() > 0)) != has(self.exitCode)
                              message: a policy needs either events or an exitCode
                            - rule: "!has(self.exitCode) || self.exitCode != 0"
                              message: exitCode 0 is no failure
                          properties:
                            action:
                              description: What to do.
                              type: string
                              enum: [RestartJob, RestartTask, RestartPartition, RestartPod, AbortJob, ResumeJob, TerminateJob, CompleteJob]
                            event:
                              description: What to do it on.
                              type: string
                              maxLength: 16
                              enum: ["*", PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown, JobUpdated]
                            events:
                              description: The same, for several events.
                              type: array
                              maxItems: 16
                              items:
                                type: string
                                maxLength: 16
                                enum: ["*", PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown, JobUpdated]
                            exitCode: {description: The code with which a container of a failed pod ended., type: integer, format: int32}
                            timeout:
                              description: For how long the event must hold, such as 5m.
                              type: string
                              pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$'
            status:
              description: What the controller has seen and done.
              type: object
              properties:
                state:
                  description: The phase, and why the job is in it.
                  type: object
                  properties:
                    phase:
                      description: The phase.
                      type: string
                      enum: [Pending, Running, Restarting, Aborting, Aborted, Completing, Completed, Terminating, Terminated, Failed]
                    reason: {description: "Why, in one word.", type: string}
                    message: {description: "Why, at length.", type: string}
                    lastTransitionTime: {description: Since when., type: string, format: date-time}
                minAvailable: {description: The job's minimum., type: integer, format: int32, minimum: 0}
                pending: {description: The pods that are pending., type: integer, format: int32, minimum: 0}
                running: {description: The pods that run., type: integer, format: int32, minimum: 0}
                succeeded: {description: The pods that have succeeded., type: integer, format: int32, minimum: 0}
                failed: {description: The pods that have failed., type: integer, format: int32, minimum: 0}
                terminating: {description: The pods that are being deleted., type: integer, format: int32, minimum: 0}
                unknown: {description: The pods whose state is unknown., type: integer, format: int32, minimum: 0}
                taskStatusCount:
                  description: The same for each task.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      phase: {description: The pods in each phase., type: object, additionalProperties: {type: integer, format: int32}}
                version: {description: How often all its pods have been killed., type: integer, format: int32, minimum: 0}
                retryCount: {description: How many restarts have counted towards maxRetry., type: integer, format: int32, minimum: 0}
                runningDuration: {description: The time from its creation to its end., type: string}
                controlledResources:
                  description: Its claims and plugins, and what the controller remembers of its pods.
                  type: object
                  additionalProperties: {type: string}
                conditions:
                  description: When it last entered each phase, the latest last.
                  type: array
                  items:
                    type: object
                    required: [status]
                    properties:
                      status: {description: The phase., type: string}
                      lastTransitionTime: {description: When it began., type: string, format: date-time}
