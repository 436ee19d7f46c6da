{{- /*
Creates the CRDs that the cluster lacks. They are not in crds/, as Helm 4 would write those over Volcano's.
They are hooks, so that no upgrade or uninstall deletes them, and every PodGroup with them.
That of Volcano Jobs comes only with the controller, or jobs would be accepted that nothing runs.
`helm template` sees no cluster, not even its default namespace, and so prints none.
*/ -}}
{{- if lookup "v1" "Namespace" "" "default" }}
{{- range $_, $file := .Files.Glob "definitions/*.yaml" }}
{{- $crd := toString $file | fromYaml }}
{{- $isWanted := or (ne $crd.spec.names.kind "Job") ($.Values.jobController).enabled }}
{{- if and $isWanted (not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name)) }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
