"""Turns a `Start` into binds.

Kubernetes binds one pod at a time and cannot undo a bind, yet a gang must be bound whole or not at all. So everything
that could stop one pod comes before the first bind: the gang gets its volumes and its devices (`claims.py`), dry-run
binds find out whether admission control would refuse (`dry_runs.py`), and the decision's preconditions are checked
again (`preconditions.py`). Every pod that is not bound in the end is given back to the cluster. Start reading at
`binder.py`.
"""

from lahar.service.binding.binder import Binder
from lahar.service.binding.claims import ClaimBinder
from lahar.service.binding.devices import DeviceBinder
from lahar.service.binding.dry_runs import BindAdmission, dry_run_preemptor
from lahar.service.binding.foreign_binds import ForeignBinds
from lahar.service.binding.preconditions import Preconditions

__all__ = [
    "BindAdmission",
    "Binder",
    "ClaimBinder",
    "DeviceBinder",
    "ForeignBinds",
    "Preconditions",
    "dry_run_preemptor",
]
