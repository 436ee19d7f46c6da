{{- /*
The admission policies for tenants. `lahar crds --policy` prints them too, so these get the release's name as a prefix.
`helm upgrade --reuse-values` can leave a value unset, so only `false` switches them off.
*/ -}}
{{- if and (ne (toString .Values.admissionPolicies) "false") (not .Values.dryRun) }}
{{- range .Files.Get "definitions/tenants.policy" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $name := print (include "lahar.name" $) "-" $object.metadata.name }}
{{- $_ := set $object "metadata" (dict "name" $name "labels" (include "lahar.labels" $ | fromYaml)) }}
{{- if $object.spec.policyName }}
{{- $_ := set $object.spec "policyName" $name }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
