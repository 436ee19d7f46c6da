"""Finds the webhooks that Volcano has left behind. They fail closed, so they refuse every Job, PodGroup and Queue."""

from lahar.objects import Api, Object
from lahar.objects.admission import MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookConfiguration
from lahar.objects.meta import Struct
from lahar.report.preflight import Area
from lahar.service.preflight.survey import Survey

_KINDS = (MutatingWebhookConfiguration, ValidatingWebhookConfiguration)
_SERVICE_LABEL = "kubernetes.io/service-name"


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
    found = [each for kind in _KINDS for each in await survey.list(kind) if _volcanos_services(each)]
    slices = await survey.list(_EndpointSlice, only=lambda each: each.is_ready) if found else []
    served = {f"{each.metadata.namespace}/{each.metadata.labels.get(_SERVICE_LABEL)}" for each in slices}
    for each in found:
        for service in sorted(_volcanos_services(each) - served):
            problem = f"nothing is ready behind its Service {service}, so it refuses every request: delete it"
            survey.report.add(Area.WEBHOOK, f"{each.api.kind} {each.metadata.name}", problem)


def _volcanos_services(configuration: WebhookConfiguration) -> set[str]:
    """Returns the key of each Service without which a webhook of Volcano's refuses requests."""
    volcanos = (each for each in configuration.webhooks if each.name.endswith(".volcano.sh"))
    return {
        service.key for each in volcanos if each.failure_policy == "Fail" and (service := each.client_config.service)
    }
