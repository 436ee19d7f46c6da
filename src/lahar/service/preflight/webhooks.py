"""Finds the webhooks that Volcano has left behind. They fail closed, so they refuse every Job, PodGroup and Queue."""

from lahar.objects import Api, Metadata, Object
from lahar.objects.meta import Struct
from lahar.report.preflight import Area
from lahar.service.preflight.survey import Survey

_API_VERSION = "admissionregistration.k8s.io/v1"
_SERVICE_LABEL = "kubernetes.io/service-name"


class _ClientConfig(Struct, frozen=True):
    service: Metadata | None = None


class _Webhook(Struct, frozen=True):
    name: str
    client_config: _ClientConfig
    failure_policy: str = "Fail"


class _Configuration(Object, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()

    @property
    def volcanos_services(self) -> set[str]:
        """Returns the key of each Service without which a webhook of Volcano's refuses requests."""
        ours = (each for each in self.webhooks if each.name.endswith(".volcano.sh") and each.failure_policy == "Fail")
        return {service.key for each in ours if (service := each.client_config.service)}


class _Validating(_Configuration, frozen=True):
    api = Api(_API_VERSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")


class _Mutating(_Configuration, frozen=True):
    api = Api(_API_VERSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")


class _EndpointConditions(Struct, frozen=True):
    ready: bool | None = None


class _Endpoint(Struct, frozen=True):
    conditions: _EndpointConditions = _EndpointConditions()


class _EndpointSlice(Object, frozen=True):
    api = Api("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", namespaced=True)

    endpoints: tuple[_Endpoint, ...] | None = None

    @property
    def is_ready(self) -> bool:
        return any(each.conditions.ready is not False for each in self.endpoints or ())


async def check_webhooks(survey: Survey) -> None:
    found = [each for kind in (_Mutating, _Validating) for each in await survey.list(kind) if each.volcanos_services]
    slices = await survey.list(_EndpointSlice, only=lambda each: each.is_ready) if found else []
    served = {f"{each.metadata.namespace}/{each.metadata.labels.get(_SERVICE_LABEL)}" for each in slices}
    for each in found:
        for service in sorted(each.volcanos_services - served):
            problem = f"nothing is ready behind its Service {service}, so it refuses every request: delete it"
            survey.report.add(Area.WEBHOOK, f"{each.api.kind} {each.metadata.name}", problem)
