"""Volcano's job plugins, which give a job's pods what they need to find each other.

A plugin only describes: it adds to the document of a pod, and names the objects that must exist beside the pods. It
writes nothing itself, so none can touch an object that the job does not own.
"""

from collections.abc import Iterator

from lahar.service.job_controller.job import Job
from lahar.service.job_controller.plugins.frameworks import Env, HcclRank, Mpi, PyTorch, Ray, TensorFlow
from lahar.service.job_controller.plugins.plugin import JobPlugin
from lahar.service.job_controller.plugins.ssh import Ssh
from lahar.service.job_controller.plugins.svc import Svc

PLUGINS: dict[str, type[JobPlugin]] = {
    "env": Env,
    "svc": Svc,
    "ssh": Ssh,
    "pytorch": PyTorch,
    "tensorflow": TensorFlow,
    "mpi": Mpi,
    "ray": Ray,
    "hcclrank": HcclRank,
}
"""They are applied in this order, however a job lists them."""


def plugins_of(job: Job) -> list[JobPlugin]:
    """Returns the job's plugins, or raises a `ValueError` that says why one cannot work."""
    if unknown := job.rules.plugins.keys() - PLUGINS.keys():
        raise ValueError(f"there is no plugin {min(unknown)!r:.60}, only {', '.join(PLUGINS)}")
    plugins = []
    for name in filter(job.rules.plugins.__contains__, PLUGINS):
        plugin, _ = PLUGINS[name].from_flags(job.rules.plugins[name])
        try:
            plugin.check(job)
        except ValueError as error:
            raise ValueError(f"plugin {name}: {error}") from error
        plugins.append(plugin)
    return plugins


def ignored_arguments(job: Job) -> Iterator[str]:
    """Says which arguments have no effect. Volcano runs such a job, and old manifests have flags that it dropped."""
    for name in filter(job.rules.plugins.__contains__, PLUGINS):
        if problem := PLUGINS[name].from_flags(job.rules.plugins[name])[1]:
            yield f"plugin {name}: {problem}, so that argument and any after it are ignored"
