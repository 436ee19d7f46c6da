"""The webhooks and policies by which a cluster can refuse a request. Only what they apply to, and where, is read."""

from collections.abc import Iterable

from lahar.objects.meta import Api, Metadata, Object, Struct

_API_VERSION = "admissionregistration.k8s.io/v1"


class Rule(Struct, frozen=True):
    """The requests to which a webhook or a policy applies."""

    api_groups: frozenset[str] = frozenset()
    operations: frozenset[str] = frozenset()
    resources: frozenset[str] = frozenset()


class ClientConfig(Struct, frozen=True):
    service: Metadata | None = None


class Webhook(Struct, frozen=True):
    name: str = ""
    client_config: ClientConfig = ClientConfig()
    failure_policy: str = "Fail"
    rules: tuple[Rule, ...] = ()


class WebhookConfiguration(Object, frozen=True):
    """What the two kinds of configuration share. A mutating webhook can deny a request too."""

    webhooks: tuple[Webhook, ...] = ()

    @property
    def rules(self) -> Iterable[Rule]:
        return (rule for webhook in self.webhooks for rule in webhook.rules)


class ValidatingWebhookConfiguration(WebhookConfiguration, frozen=True):
    api = Api(_API_VERSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")


class MutatingWebhookConfiguration(WebhookConfiguration, frozen=True):
    api = Api(_API_VERSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")


class MatchConstraints(Struct, frozen=True):
    resource_rules: tuple[Rule, ...] = ()


class PolicySpec(Struct, frozen=True):
    match_constraints: MatchConstraints = MatchConstraints()


class ValidatingAdmissionPolicy(Object, frozen=True):
    # Kubernetes serves this kind from 1.30 on.
    api = Api(_API_VERSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", is_optional=True)

    spec: PolicySpec = PolicySpec()

    @property
    def rules(self) -> Iterable[Rule]:
        return self.spec.match_constraints.resource_rules
