"""Volcano's scheduler as it is deployed: its flags and its configuration."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from lahar.manifests import Document, InputError
from lahar.manifests.configuration import USUAL_KEY, ConfigMap
from lahar.manifests.yaml_loader import load_yaml
from lahar.objects import Api, Metadata, Object
from lahar.objects.literals import is_true
from lahar.objects.meta import Struct
from lahar.objects.volcano import SCHEDULER_NAME
from lahar.report.preflight import Area
from lahar.service.preflight.survey import Survey

_FLAGS_TO_CARRY = ("scheduler-name", "default-queue", "node-selector", "priority-class")


class _Container(Struct, frozen=True):
    """Holds what shows whether a container is Volcano's scheduler, and with which flags."""

    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Item(Struct, frozen=True):
    """Mounts one key of a ConfigMap as a file of another name."""

    key: str = ""
    path: str = ""


class _ConfigMapSource(Struct, frozen=True):
    """The ConfigMap of a volume."""

    name: str = ""
    items: tuple[_Item, ...] = ()


class _Volume(Struct, frozen=True):
    """A volume, which may mount the configuration."""

    config_map: _ConfigMapSource | None = None


class _PodSpec(Struct, frozen=True):
    """The part of a pod's spec that is read here."""

    containers: tuple[_Container, ...]
    volumes: tuple[_Volume, ...] = ()
    service_account_name: str = ""


class _Template(Struct, frozen=True):
    """A Deployment's pod template."""

    spec: _PodSpec


class _Spec(Struct, frozen=True):
    """A Deployment's spec."""

    template: _Template
    replicas: int = 1


class VolcanoDeployment(Object, frozen=True):
    """A Deployment that may be Volcano's scheduler."""

    api = Api("apps/v1", "Deployment", "deployments", namespaced=True)

    spec: _Spec

    @property
    def is_volcano(self) -> bool:
        images = (container.image for container in self.spec.template.spec.containers)
        return self.metadata.labels.get("app") == "volcano-scheduler" or any("vc-scheduler" in each for each in images)

    @property
    def scheduler_names(self) -> list[str]:
        return self.flag("scheduler-name") or [SCHEDULER_NAME]

    def sources_of(self, file: str) -> Iterator[tuple[Metadata, str]]:
        """Yields each ConfigMap that it mounts, with the key that would appear there as a file of this name."""
        for mounted in filter(None, (volume.config_map for volume in self.spec.template.spec.volumes)):
            renamed = (item.key for item in mounted.items if PurePosixPath(item.path).name == file)
            yield Metadata(mounted.name, self.metadata.namespace), next(renamed, file)

    def flag(self, name: str) -> list[str]:
        """Returns each value that the flag is given."""
        line = " ".join(word for each in self.spec.template.spec.containers for word in each.command + each.args)
        return re.findall(rf"--{name.replace('-', '[-_]')}(?:=| +(?!-|2>&1))(\S+)", line)

    def losses(self) -> Iterator[str]:
        """Yields what its flags ask for and Lahar cannot do."""
        for mode in self.flag("scheduler-sharding-mode")[-1:]:
            if mode != "none":
                yield f"--scheduler-sharding-mode={mode}: Lahar reads no NodeShards, so give it a --node-selector"

    def notes(self) -> Iterator[str]:
        title = f"Volcano's scheduler, the Deployment {self.metadata.key},"
        if self.spec.replicas and all(map(is_true, self.flag("leader-elect"))):
            yield f"{title} is running, and elects a leader: given the same Lease, Lahar stands by until it stops"
        elif self.spec.replicas:
            yield f"{title} is running and holds no Lease: stop it before Lahar acts, or both will bind pods"
        if flags := [f"--{name}={value}" for name in _FLAGS_TO_CARRY for value in self.flag(name)]:
            yield f"{title} has flags that Lahar needs too: {' '.join(flags)}"


async def find_deployments(survey: Survey) -> list[VolcanoDeployment]:
    return await survey.list(VolcanoDeployment, only=lambda deployment: deployment.is_volcano)


async def find_configurations(survey: Survey, deployments: list[VolcanoDeployment]) -> list[Document]:
    """Returns the configurations that they read, or if none is deployed, any in a ConfigMap under Volcano's key."""
    if deployments:
        places = [place for each in deployments for place in await _places_read_by(each, survey)]
    else:
        places = [(each, USUAL_KEY) for each in await survey.list(ConfigMap, only=lambda it: USUAL_KEY in it.data)]
    if not places:
        survey.report.notes.append("found no configuration of Volcano's: name Lahar's with --config to check it")

    documents = []
    for config_map, key in places:
        origin = f"ConfigMap {config_map.metadata.key}"
        try:
            documents.append(Document(origin, next(load_yaml(key, config_map.data[key]), (0, None))[1]))
        except InputError as error:
            survey.report.add(Area.CONFIGURATION, origin, f"`lahar run` would refuse it: {error}")
    return documents


async def _places_read_by(deployment: VolcanoDeployment, survey: Survey) -> list[tuple[ConfigMap, str]]:
    if not (files := deployment.flag("scheduler-conf")):
        return []
    for mounted, key in deployment.sources_of(PurePosixPath(files[-1]).name):
        if (config_map := await survey.get(ConfigMap, mounted)) and key in config_map.data:
            return [(config_map, key)]
    problem = f"found no ConfigMap for {files[-1]} in the Deployment {deployment.metadata.key}: pass it with --config"
    survey.report.add(Area.UNCHECKED, "configuration", problem)
    return []
