"""Volcano's job plugins, which give a job's pods what they need to find each other.

A plugin only describes: it adds to the document of a pod, and names the objects that must exist beside the pods. It
writes nothing itself, so none can touch an object that the job does not own.
"""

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


def plugins_of(job: Job, *, has_begun: bool = False) -> list[JobPlugin]:
    """Returns the job's plugins, or raises a `ValueError` that says what is wrong with one.

    Volcano ignores a bad argument. A job that it has begun to run so must still have its pods replaced.
    """
    if not has_begun and (unknown := job.rules.plugins.keys() - PLUGINS.keys()):
        raise ValueError(f"there is no plugin {min(unknown)!r:.60}, only {', '.join(PLUGINS)}")
    plugins = []
    for name in filter(job.rules.plugins.__contains__, PLUGINS):
        read = PLUGINS[name].as_volcano_reads if has_begun else PLUGINS[name].from_flags
        try:
            plugins.append(read(job.rules.plugins[name]))
            plugins[-1].check(job)
        except ValueError as error:
            raise ValueError(f"plugin {name}: {error}") from error
    return plugins
