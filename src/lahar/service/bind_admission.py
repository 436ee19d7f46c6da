"""Follows the cluster's admission webhooks and policies, to know whether any of them could refuse a bind."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import aclosing

from lahar import kube
from lahar.objects import Api, Object, Unreadable
from lahar.objects.meta import Struct

log = logging.getLogger(__name__)

_API = "admissionregistration.k8s.io/v1"
_NAMES_FOR_BINDING = frozenset({"pods/binding", "pods/*", "*/binding", "*/*"})
_RETRY_SECONDS = 600


class _Rule(Struct, frozen=True):
    api_groups: frozenset[str] = frozenset()
    operations: frozenset[str] = frozenset()
    resources: frozenset[str] = frozenset()

    @property
    def covers_binds(self) -> bool:
        return bool(
            self.api_groups & {"", "*"} and self.operations & {"CREATE", "*"} and self.resources & _NAMES_FOR_BINDING
        )


class _Webhook(Struct, frozen=True):
    rules: tuple[_Rule, ...] = ()


class _ValidatingWebhooks(Object, frozen=True):
    api = Api(_API, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")

    webhooks: tuple[_Webhook, ...] = ()

    @property
    def rules(self) -> Iterable[_Rule]:
        return (rule for webhook in self.webhooks for rule in webhook.rules)


class _MutatingWebhooks(_ValidatingWebhooks, frozen=True):
    """These can deny a request too."""

    api = Api(_API, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")


class _Constraints(Struct, frozen=True):
    resource_rules: tuple[_Rule, ...] = ()


class _PolicySpec(Struct, frozen=True):
    match_constraints: _Constraints = _Constraints()


class _Policy(Object, frozen=True):
    # Kubernetes serves this kind from 1.30 on.
    api = Api(_API, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", is_optional=True)

    spec: _PolicySpec = _PolicySpec()

    @property
    def rules(self) -> Iterable[_Rule]:
        return self.spec.match_constraints.resource_rules


_KINDS = (_ValidatingWebhooks, _MutatingWebhooks, _Policy)


class BindAdmission:
    def __init__(self, client: kube.Client) -> None:
        self._client = client
        self._unknown: set[type[Object]] = set(_KINDS)
        self._covering: set[tuple[type[Object], str]] = set()
        self._has_looked = {kind: asyncio.Event() for kind in _KINDS}

    @property
    def may_refuse(self) -> bool:
        """Selectors and conditions are not read, and whatever cannot be seen is taken to cover binds."""
        return bool(self._covering or self._unknown)

    async def looked(self) -> None:
        """Returns once each kind has been listed, or has failed to be."""
        for event in self._has_looked.values():
            await event.wait()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind in _KINDS:
                tasks.create_task(self._follow(kind))

    async def _follow(self, kind: type[_ValidatingWebhooks | _Policy]) -> None:
        while True:
            try:
                async with aclosing(kube.follow(self._client, kind)) as updates:
                    async for update in updates:
                        self._take_in(kind, update)
            except kube.KubeError as error:
                log.warning("cannot follow %s, so every gang's binds are rehearsed: %s", kind.api.plural, error)
            self._unknown.add(kind)
            self._covering = {each for each in self._covering if each[0] is not kind}
            self._has_looked[kind].set()
            await asyncio.sleep(_RETRY_SECONDS)

    def _take_in(self, kind: type[_ValidatingWebhooks | _Policy], update: kube.Update) -> None:
        match update:
            case kube.Changed(item) if _covers_binds(item):
                if (kind, item.metadata.key) not in self._covering:
                    log.info("gangs' binds are rehearsed, since %s %s covers them", kind.api.kind, item.metadata.key)
                self._covering.add((kind, item.metadata.key))
            case kube.Changed(item):
                self._covering.discard((kind, item.metadata.key))
            case kube.Deleted(_, key):
                self._covering.discard((kind, key))
            case kube.Listed():
                self._unknown.discard(kind)
                self._has_looked[kind].set()


def _covers_binds(item: Object | Unreadable) -> bool:
    return not isinstance(item, _ValidatingWebhooks | _Policy) or any(rule.covers_binds for rule in item.rules)
