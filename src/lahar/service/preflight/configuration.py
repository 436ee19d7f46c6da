"""What Lahar would refuse or skip in a configuration."""

import re
from pathlib import Path

from lahar import catalog
from lahar.manifests import Document
from lahar.report.preflight import Area, Report
from lahar.scheduler import Configuration, ConfigurationError

_LOSS = re.compile(r"tiers\[\d+\]\.plugins\[\d+\]: [\w ]*plugin ['\"]|metrics\.type: ")
"""The warnings for a whole plugin or source of load. Others are of details, such as an argument that tunes Volcano."""


def check_configuration(document: Document, report: Report, plugins_dir: Path | None = None) -> Configuration | None:
    try:
        loaded = catalog.load(document.content, plugins_dir)
    except ConfigurationError as error:
        report.add(Area.CONFIGURATION, document.origin, f"`lahar run` would refuse it: {error}")
        return None
    report.notes.append(f"checked the configuration in {document.origin}")
    for warning in loaded.warnings:
        if warning in loaded.hazards:
            report.add(Area.CONFIGURATION, document.origin, f"`lahar run` would refuse it: {warning}")
        elif _LOSS.match(warning):
            report.add(Area.CONFIGURATION, document.origin, warning)
        else:
            report.notes.append(f"{document.origin}: {warning}")
    return loaded.configuration
