"""Matches the models of GPU that a trace names with those that the nodes' labels name."""

import re
from collections.abc import Callable, Collection, Sequence

from lahar.configurable.spelling import nearest
from lahar.manifests import InputError
from lahar.manifests.names import some_of
from lahar.objects import Node
from lahar.simulation.traces.rows import Row


def with_known_models(
    trace: str, rows: list[Row], nodes: Sequence[Node], label: str, warn: Callable[[str], None] | None
) -> list[Row]:
    """Returns the rows with each model spelt as the nodes' `label` spells it.

    A job none of whose models any node has is refused, as that is nearly always a misspelling. Slurm misspells nothing,
    and its history may have GPUs that are gone. So its reader gives `warn`, and such a job then takes any model.
    """
    known = sorted({node.metadata.labels.get(label, "") for node in nodes} - {""})
    named = {pods.models: row.name for row in reversed(rows) for pods in row.pods if pods.models}
    if not named:
        return rows
    found = {models: tuple(sorted({each for name in models for each in _meant(name, known)})) for models in named}
    if lacking := [models for models in reversed(named) if not found[models]]:
        advice = f"the nearest is {nearest(lacking[0][0], known)}" if known else "use --model-nodes"
        if warn is None:
            raise InputError(
                f"{trace}: job {named[lacking[0]]} needs {some_of(list(lacking[0]))},"
                f" and no node has that in its label {label}: {advice}"
            )
        names = some_of(sorted({name for models in lacking for name in models}))
        warn(f"{trace}: no node has {names} in its label {label}, so those jobs take any GPU: {advice}")
    return [
        row._replace(pods=tuple(pods._replace(models=found.get(pods.models, ())) for pods in row.pods)) for row in rows
    ]


def _meant(name: str, known: Collection[str]) -> list[str]:
    """Returns the model of this name, or else those that have all its words, as `NVIDIA-A100-SXM4-80GB` has `a100`."""
    if name in known:
        return [name]
    words = _words(name)
    return [model for model in known if words and words <= _words(model)]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))
