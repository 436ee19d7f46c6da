"""Kubernetes quantities (`100m`, `1.5Gi`, `1e3`) as integers, and back.

CPU is counted in thousandths of a core, and so are the GPUs of one model, since a pod can have a share of one.
Everything else is counted in whole units: bytes, devices, pods. Like Kubernetes, we round a fraction up.
"""

import re
from fractions import Fraction
from functools import lru_cache
from math import ceil

from lahar import limits

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
STORAGE = "storage"

MODEL_PREFIX = "gpu.lahar.sh/"
"""Queues count the GPUs of one model under this prefix and the model's name."""
IN_GROUP = "@"
"""Queues count what they hold in one group of nodes under the resource's name, this sign, and the group's name."""

UNLIMITED = limits.AMOUNT
"""Amounts saturate at this value. A limit of this size is no limit."""

_BINARY = {"Ei": 2**60, "Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_DECIMAL = {"E": 10**18, "P": 10**15, "T": 10**12, "G": 10**9, "M": 10**6, "k": 10**3}
_SMALL = {"": Fraction(1), "m": Fraction(1, 10**3), "u": Fraction(1, 10**6), "n": Fraction(1, 10**9)}
_SUFFIXES: dict[str, int | Fraction] = {**_BINARY, **_DECIMAL, **_SMALL}
_FORM = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([A-Za-z]*))", re.ASCII)
_OF_CLASS = ".deviceclass/"
"""This stands between a capacity and a class in a queue's key, as in `memory.deviceclass/gpu`."""
# With no more digits than a quantity may have, an exponent beyond this one saturates either way.
_WIDEST_EXPONENT = 200


def parse_amount(resource: str, quantity: object) -> int:
    """Returns the amount of `resource` that `quantity` stands for. Raises ValueError if it is none, or negative."""
    if type(quantity) not in (str, int, float):
        raise ValueError(f"{resource}: a quantity such as 500m, 2 or 16Gi is needed")
    return _parse(resource, str(quantity))


@lru_cache(maxsize=1024)
def _parse(resource: str, text: str) -> int:
    try:
        value = exact_value(text)
    except ValueError as error:
        raise ValueError(f"{resource}: {error}") from None
    if value < 0:
        raise ValueError(f"{resource}: {text} is negative")
    return min(ceil(value * 1000 if _is_in_thousandths(resource) else value), UNLIMITED)


def exact_value(text: str) -> Fraction:
    """Returns the number that a quantity stands for, with its sign. Raises ValueError if the text is no quantity."""
    if len(text) > limits.NUMBER_CHARACTERS:
        raise ValueError(f"a quantity may have at most {limits.NUMBER_CHARACTERS} characters")
    form = _FORM.fullmatch(text.strip())
    if form is None or (form[3] or "") not in _SUFFIXES:
        raise ValueError(f"{text!r} is not a quantity such as 500m, 2 or 16Gi")
    number, exponent, suffix = form.groups()
    value = Fraction(number) * _SUFFIXES[suffix or ""]
    value *= Fraction(10) ** max(-_WIDEST_EXPONENT, min(int(exponent or 0), _WIDEST_EXPONENT))
    return value


def in_thousandths(quantity: object) -> int:
    """Reads a quantity that is no amount, such as a ratio, to three decimals. Raises ValueError if it is none."""
    return parse_amount(CPU, quantity)


def is_whole(quantity: object) -> bool:
    thousandths = in_thousandths(quantity)
    return thousandths % 1000 == 0 or thousandths == UNLIMITED


def format_quantity(resource: str, amount: int) -> str:
    """Returns the exact quantity for an amount, as the API takes it."""
    if _is_in_thousandths(resource):
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (_is_bytes(resource) or _OF_CLASS in resource):
        exact = [f"{amount // unit}{suffix}" for suffix, unit in (_BINARY | _DECIMAL).items() if amount % unit == 0]
        return min(exact, key=len, default=str(amount))
    return str(amount)


def describe_amount(resource: str, amount: int) -> str:
    """Words an amount for people: exactly where that is short, and otherwise to four figures."""
    if resource.partition(IN_GROUP)[0] == CPU or resource.startswith(MODEL_PREFIX):
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    exact = format_quantity(resource, amount)
    if len(exact) <= len("1000Mi") or not _is_bytes(resource):
        return exact
    suffix, unit = next((suffix, unit) for suffix, unit in _BINARY.items() if amount >= unit)
    return f"{amount / unit:.4g}{suffix}"


def resource_of(key: str) -> str:
    """Returns the resource that a key of a ResourceQuota counts."""
    return key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")


def is_resource_name(key: str) -> bool:
    """Says whether the key looks like a resource: Kubernetes' own, a vendor's with a domain, or a quota's key."""
    return "/" in key or resource_of(key) in (CPU, PODS) or _is_bytes(key)


def is_extended(resource: str) -> bool:
    """Returns whether it is an extended resource: a vendor's, such as a GPU, which comes only in whole units."""
    return "/" in resource and "kubernetes.io/" not in resource and not resource.startswith(MODEL_PREFIX)


def whole_unit(resource: str) -> int:
    """Returns the amount in which people count this resource: one CPU, one GiB, one device."""
    if _is_in_thousandths(resource):
        return 1000
    return _BINARY["Gi"] if _is_bytes(resource) else 1


def is_gpu(resource: str) -> bool:
    """Returns whether the resource stands for GPUs of any model, or for parts of them."""
    return resource.endswith("/gpu") or resource.startswith(("nvidia.com/mig-", "volcano.sh/vgpu-"))


def depends_on_node(resource: str) -> bool:
    """Returns whether a pod may be charged more of this resource on its node than it asked for while it waited."""
    return resource.startswith(MODEL_PREFIX) or IN_GROUP in resource or "deviceclass/" in resource


def _is_in_thousandths(key: str) -> bool:
    return resource_of(key.partition(IN_GROUP)[0]) == CPU or key.startswith(MODEL_PREFIX)


def _is_bytes(key: str) -> bool:
    resource = resource_of(key.partition(IN_GROUP)[0])
    is_memory = resource.startswith(("hugepages-", MEMORY + _OF_CLASS))
    return is_memory or resource in (MEMORY, STORAGE, "ephemeral-storage")
