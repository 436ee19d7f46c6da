"""`lahar controller`, which runs Volcano Jobs in place of Volcano's controller manager."""

import logging
from typing import Annotated

import typer

from lahar.cli import options
from lahar.cli.options import MONITORING, option
from lahar.cli.run import ApiFlags, ElectionFlags
from lahar.cli.terminal import answer_early_signals
from lahar.manifests import InputError

log = logging.getLogger(__name__)


def controller(
    api: ApiFlags,
    election: ElectionFlags,
    logs: options.Logging,
    kubeconfig: options.Kubeconfig = None,
    healthz_address: Annotated[
        str | None, option("Serve /healthz and /readyz here.", "[HOST]:PORT", under=MONITORING)
    ] = None,
    listen_address: Annotated[str | None, option("Serve /metrics here.", "[HOST]:PORT", under=MONITORING)] = None,
) -> None:
    """Run Volcano Jobs without Volcano.

    It makes each job's PodGroup and pods, and carries out its policies and Commands. It stands by for as long as
    Volcano's own Job controller is at work.

    Examples:
      lahar controller --kubeconfig admin.conf --leader-elect=false

    Exit status: 0 after SIGTERM or Ctrl-C, 1 if it has lost the Lease, and 2 if its set-up is wrong.
    """
    answer_early_signals()
    import asyncio

    from lahar.kube import KubeError
    from lahar.kube.client import Throttle
    from lahar.kube.election import LeadLostError
    from lahar.runtime.endpoint import Address, ListenError
    from lahar.service.job_controller.process import Options, serve

    logs.start()
    try:
        throttle = Throttle(api.request_rate, api.kube_api_burst)
        health = None if healthz_address is None else Address.parse(healthz_address)
        metrics = None if listen_address is None else Address.parse(listen_address)
        terms = election.terms("lahar-controller")
        asyncio.run(serve(Options(kubeconfig, api.master, throttle, terms, election.namespace, health, metrics)))
    except (KubeError, ListenError) as error:
        raise InputError(str(error)) from error
    except LeadLostError as error:
        log.error("no longer leading: %s", error)
        raise typer.Exit(1) from error
