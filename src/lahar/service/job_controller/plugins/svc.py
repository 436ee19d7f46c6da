"""The plugin `svc`, which gives each pod a name in DNS, and the names of all the others."""

import re

from lahar.objects import Api
from lahar.service.job_controller.children import Companion, append
from lahar.service.job_controller.job import Document, Job
from lahar.service.job_controller.objects import Replica
from lahar.service.job_controller.plugins.plugin import LONGEST_VARIABLE, JobPlugin, all_containers, mount, selector_of

SERVICE = Api("v1", "Service", "services", namespaced=True)
_CONFIG_MAP = Api("v1", "ConfigMap", "configmaps", namespaced=True)
_NETWORK_POLICY = Api("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", namespaced=True)

_DNS_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


class Svc(JobPlugin, frozen=True):
    """Makes a headless Service, a ConfigMap of addresses, and a NetworkPolicy that admits only the job's own pods."""

    publish_not_ready_addresses: bool = False
    disable_network_policy: bool = False
    inject_hosts_env: bool = True

    def check(self, job: Job) -> None:
        lasts = (Replica(name, task.replicas - 1) for name, task in job.tasks.items() if task.replicas)
        named = [job.pod_name(each) for each in lasts if not job.templates[each.task]["spec"].get("hostname")]
        for name in (job.name, f"{job.name}-svc", *named):
            if not _DNS_LABEL.fullmatch(name):
                raise ValueError(f"the name {name} must begin with a letter, and have no dot and at most 63 characters")

    def companions(self, job: Job) -> list[Companion]:
        selector, hosts = selector_of(job), dict[str, str]()
        for task, addresses in job.addresses.items():
            hosts[f"{task.replace('-', '_')}.host"] = "\n".join(addresses)
            hosts |= dict(zip(_variables_of(task), (",".join(addresses), str(len(addresses))), strict=True))
        service = {"clusterIP": "None", "selector": selector}
        service_fields = {"spec": service | {"publishNotReadyAddresses": self.publish_not_ready_addresses}}
        pods = {"podSelector": {"matchLabels": selector}}
        policy_fields = {"spec": pods | {"ingress": [{"from": [pods]}], "policyTypes": ["Ingress"]}}
        return [
            Companion(_CONFIG_MAP, f"{job.name}-svc", dict, hosts),
            Companion(SERVICE, job.name, service_fields.copy),
            *([] if self.disable_network_policy else [Companion(_NETWORK_POLICY, job.name, policy_fields.copy)]),
        ]

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        spec, name = pod["spec"], f"{job.name}-svc"
        spec["hostname"] = spec.get("hostname") or job.pod_name(replica)
        spec["subdomain"] = spec.get("subdomain") or job.name
        mount(pod, {"name": name, "configMap": {"name": name}}, {"mountPath": "/etc/volcano"})
        keys = []
        for task, addresses in job.addresses.items():
            hosts, number = _variables_of(task)
            fits = not addresses or len(addresses) * (len(addresses[-1]) + 1) < LONGEST_VARIABLE
            keys += [hosts, number] if self.inject_hosts_env and fits else [number]
        variables = [{"name": key, "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}} for key in keys]
        for container in all_containers(pod):
            append(container, "env", *variables)


def _variables_of(task: str) -> tuple[str, str]:
    name = task.replace("-", "_").upper()
    return f"VC_{name}_HOSTS", f"VC_{name}_NUM"
