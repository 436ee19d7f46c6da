"""`lahar preflight`, which lists what on a live cluster would stop working under Lahar."""

from typing import Annotated

import typer

from lahar.cli import options
from lahar.cli.options import namespaced, option, switch
from lahar.cli.terminal import say, write
from lahar.objects import Metadata

_PLACE = "NAMESPACE/NAME"


def preflight(
    connection: options.Connection,
    config: Annotated[
        str | None, option("A scheduler configuration, or `default` for Volcano's. Else the one in use.", "FILE")
    ] = None,
    plugins_dir: options.PluginsDir = None,
    scheduler_names: options.SchedulerNames = [],
    service_account: Annotated[str | None, option("Check this account's permissions, not your own.", _PLACE)] = None,
    dry_run: Annotated[bool, switch("Check only those that a dry run needs.", "--dry-run")] = False,
    controllers: options.Controllers = options.EVERY_CONTROLLER,
    lease: Annotated[
        str | None, option("The leader's Lease. Else volcano, in the account's namespace or volcano-system.", _PLACE)
    ] = None,
    output: options.Output = "table",
) -> None:
    """List what on the live cluster would stop working under Lahar.

    It checks the CRDs, the configuration, the workloads, the queues and the permissions, and changes nothing. The
    configuration and the scheduler names are those of Volcano's scheduler, unless you give others.

    Examples:
      lahar preflight
      lahar preflight --config next.yaml --service-account volcano-system/lahar

    Exit status: 0 if nothing would stop working, 1 if something would, and 2 for bad input or no cluster.
    """
    from lahar import kube
    from lahar.cli.configurations import named
    from lahar.cli.connection import connected
    from lahar.report.preflight import Report, report_as_json, report_as_table
    from lahar.service import preflight as checks
    from lahar.service.permissions import Feature

    account = None if service_account is None else namespaced("--service-account", service_account)
    usual_lease = Metadata("volcano", account.namespace if account else "volcano-system")
    acting = {Feature.ACTING, Feature.ELECTION, Feature.HISTORY, *map(Feature, options.controllers_named(controllers))}
    features = {Feature.ALWAYS} if dry_run else {Feature.ALWAYS, *acting}
    applicant = checks.Applicant(account, features, usual_lease if lease is None else namespaced("--lease", lease))
    configuration = None if config is None else named(config)

    async def check(client: kube.Client) -> Report:
        return await checks.preflight(client, applicant, configuration, scheduler_names, plugins_dir)

    report = connected(connection, check)
    if output == "json":
        write(report_as_json(report))
    else:
        say(report_as_table(report))
    if report.findings:
        raise typer.Exit(1)
