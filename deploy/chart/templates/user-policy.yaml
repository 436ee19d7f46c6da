{{- /*
Ties the label lahar.sh/user to the requester, since Kubernetes does not record who created an object.

Whoever may create a kind in every namespace is a controller or an administrator, and may name any user on it.
A label cannot hold every character of a user's name, so each of `@ : / | # +` stands as `_` there.
*/ -}}
{{- if and .Values.userPolicy (not .Values.dryRun) }}
{{- $name := print (include "lahar.name" .) "-users.lahar.sh" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      # A write to the status of a pod can change its labels too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status, replicationcontrollers], operations: [CREATE, UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [scheduling.volcano.sh, scheduling.k8s.io, scheduling.x-k8s.io], apiVersions: ["*"], resources: [podgroups], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch.volcano.sh], apiVersions: ["*"], resources: [jobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [kubeflow.org], apiVersions: ["*"], resources: [pytorchjobs, tfjobs, mpijobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], resources: [jobsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: ["*"], resources: [leaderworkersets], operations: [CREATE, UPDATE]}
  variables:
    - name: requester
      expression: >-
        request.userInfo.username.replace('@', '_').replace(':', '_').replace('/', '_').replace('|', '_')
        .replace('#', '_').replace('+', '_')
    - name: isTrusted
      expression: authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed()
    {{- range $when, $object := dict "now" "object" "before" "oldObject" }}
    # These are the object and the templates in it, ending with the one that its pods are made from.
    - name: {{ $when }}Parts
      expression: >-
        {{ $object }} == null ? [] :
        [dyn({{ $object }})] +
        {{ $object }}.?spec.?replicatedJobs.orValue([]).map(job, job.template) +
        {{ $object }}.?spec.?replicatedJobs.orValue([]).map(job, job.template.spec.template) +
        [{{ $object }}.?spec.?jobTemplate, {{ $object }}.?spec.?jobTemplate.?spec.?template, {{ $object }}.?spec.?template,
        {{ $object }}.?spec.?leaderWorkerTemplate.?leaderTemplate, {{ $object }}.?spec.?leaderWorkerTemplate.?workerTemplate]
        .filter(part, part.hasValue()).map(part, part.value())
    - name: {{ $when }}Users
      expression: variables.{{ $when }}Parts.map(part, part.?metadata.?labels[?'lahar.sh/user'].orValue(''))
    # A set has several pod templates, and the pods of each may be a job of their own.
    - name: {{ $when }}Nameless
      expression: >-
        variables.{{ $when }}Parts.map(part, part.?spec.?schedulerName.orValue('') in {{ toJson $.Values.schedulerNames }} &&
        part.?metadata.?labels[?'lahar.sh/user'].orValue('') == '')
    {{- end }}
    - name: hasNameless
      expression: >-
        request.resource.group in ['jobset.x-k8s.io', 'leaderworkerset.x-k8s.io'] && true in variables.nowNameless
    - name: last
      expression: size(variables.nowParts) - 1
    # A job of this scheduler must name its user, or it would count for its namespace and pass its user's limits.
    - name: isOurs
      expression: >-
        request.resource.group in ['scheduling.volcano.sh', 'batch.volcano.sh', 'kubeflow.org'] ||
        variables.nowParts[variables.last].?spec.?schedulerName.orValue('') in {{ toJson .Values.schedulerNames }}
  validations:
    - expression: >-
        oldObject != null ||
        (variables.nowUsers.all(user, user in ['', variables.requester]) && !variables.hasNameless &&
        (!variables.isOurs || variables.nowUsers[variables.last] != '')) ||
        variables.isTrusted
      messageExpression: >-
        'label it lahar.sh/user: ' + variables.requester + (variables.last > 0 ? ', in the template of its pods' : '')
      reason: Forbidden
    - expression: >-
        oldObject == null ||
        (variables.nowUsers == variables.beforeUsers &&
        (!variables.hasNameless || variables.nowNameless == variables.beforeNameless) &&
        (!variables.isOurs || variables.nowUsers[variables.last] != '' ||
        variables.nowParts[variables.last].?spec.?schedulerName == variables.beforeParts[variables.last].?spec.?schedulerName)) ||
        (variables.nowUsers[variables.last] != '' && !variables.hasNameless &&
        variables.nowUsers.all(user, user in ['', variables.requester])) ||
        variables.isTrusted
      messageExpression: "'the label lahar.sh/user can be changed only to ' + variables.requester"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
