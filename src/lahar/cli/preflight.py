"""`lahar preflight`."""

import sys
from typing import Annotated

import typer

from lahar.cli.options import Kubeconfig, Output, PluginsDir, controllers_named
from lahar.manifests import InputError, read_configuration
from lahar.objects import Metadata
from lahar.report.preflight import Report, report_as_json, report_as_table

_PLACE = "NAMESPACE/NAME"


def preflight(
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="The configuration. Else that of Volcano's scheduler.")
    ] = None,
    scheduler_names: Annotated[
        list[str],
        typer.Option("--scheduler-name", help="Repeatable. Else those of Volcano's scheduler.", show_default=False),
    ] = [],
    service_account: Annotated[
        str | None, typer.Option(metavar=_PLACE, help="Check this account's permissions, not your own.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check only those that a dry run needs.")] = False,
    controllers: Annotated[
        str, typer.Option(metavar="NAMES", help="The controllers that would run, or `none`.")
    ] = "podgroup,queue",
    lease: Annotated[
        str | None, typer.Option(metavar=_PLACE, help="Else `volcano` in the account's namespace or `volcano-system`.")
    ] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="For people, or for programs.")] = Output.TABLE,
    plugins_dir: PluginsDir = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List what on the live cluster would stop working under Lahar. Exit 1 if there is anything, else 0."""
    # These take longer to import than the other commands take to run.
    import asyncio

    from lahar import kube
    from lahar.service import preflight as checks
    from lahar.service.permissions import Feature

    account = None if service_account is None else _place("--service-account", service_account)
    usual_lease = Metadata("volcano", account.namespace if account else "volcano-system")
    acting = {Feature.ACTING, Feature.ELECTION, *map(Feature, controllers_named(controllers))}
    features = {Feature.ALWAYS} if dry_run else {Feature.ALWAYS, *acting}
    applicant = checks.Applicant(account, features, usual_lease if lease is None else _place("--lease", lease))
    configuration = read_configuration(config) if config else None

    async def check() -> Report:
        async with kube.connect(kubeconfig) as client:
            return await checks.preflight(client, applicant, configuration, scheduler_names, plugins_dir)

    try:
        report = asyncio.run(check())
    except kube.KubeError as error:
        raise InputError(str(error)) from error
    if output is Output.JSON:
        sys.stdout.buffer.write(report_as_json(report))
    else:
        print(*report_as_table(report), sep="\n")
    if report.findings:
        raise typer.Exit(1)


def _place(flag: str, text: str) -> Metadata:
    namespace, _, name = text.partition("/")
    if not (namespace and name) or "/" in name:
        raise InputError(f"{flag}: write {_PLACE}, not {text!r}")
    return Metadata(name, namespace)
