"""`lahar plugins`, which lists the plugins and actions that a configuration can name."""

from typing import Annotated

import typer

from lahar.cli.options import Output, PluginsDir
from lahar.cli.terminal import say, warn, write
from lahar.manifests import InputError


def plugins(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="Show only these.")] = [],
    plugins_dir: PluginsDir = None,
    output: Output = "table",
) -> None:
    """List the plugins and actions, with their hooks and arguments.

    They are those built in, those of installed packages, and those in --plugins-dir.

    Examples:
      lahar plugins binpack
      lahar plugins --plugins-dir plugins -o json

    Exit status: 0, 1 if one of them is broken, or 2 if there is none of a name.
    """
    from lahar import catalog
    from lahar.configurable.spelling import nearest
    from lahar.report.plugins import describe, listing_as_json, listing_as_table
    from lahar.scheduler.config.vetting import faults_of, needs_vetting

    found, broken = catalog.survey(plugins_dir)
    problems = [each.problem for each in broken if not names or any(map(each.may_be, names))]
    listed = []
    for name in names or found:
        if name in found:
            kind, origin = found[name]
            faults = [f"{origin}: {name}: {fault}" for fault in faults_of(kind)] if needs_vetting(kind) else []
            if not faults:
                listed.append(describe(kind, origin))
            problems += faults
        elif not any(each.may_be(name) for each in broken):
            raise InputError(f"there is no plugin or action {name!r:.60}; the nearest is {nearest(name, found)!r}")
    if output == "json":
        write(listing_as_json(listed, problems))
    else:
        say(listing_as_table(listed))
    warn(problems)
    if problems:
        raise typer.Exit(1)
