"""What stands between a `Start` and its binds: the pods' volume claims."""

from lahar.service.binding.binder import Binder
from lahar.service.binding.dry_runs import BindAdmission, dry_run_preemptor
from lahar.service.binding.foreign_binds import ForeignBinds
from lahar.service.binding.preconditions import Preconditions
from lahar.service.binding.volumes import VolumeBinder

__all__ = ["BindAdmission", "Binder", "ForeignBinds", "Preconditions", "VolumeBinder", "dry_run_preemptor"]
