"""`lahar agent`, which runs on a node and evicts pods when the node is under pressure."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from lahar.cli.options import MONITORING, NAME, Kubeconfig, Logging, PluginsDir, namespaced, option, switch
from lahar.cli.terminal import answer_early_signals, say
from lahar.manifests import InputError
from lahar.manifests.configuration import read_document

if TYPE_CHECKING:
    from lahar.pressure.settings import AgentConfiguration

ENTRY_POINTS = "lahar.agent_plugins"

_sensors, _monitoring = partial(option, under="Sensors"), partial(option, under=MONITORING)


def agent(
    *,
    node: Annotated[str | None, option("The node that it runs on.", "NAME")] = None,
    kubeconfig: Kubeconfig = None,
    config: Annotated[str | None, option("The agent's configuration. Else the defaults.", "FILE")] = None,
    plugins_dir: PluginsDir = None,
    dry_run: Annotated[bool, switch("Neither evict nor taint, but say what would be.", "--dry-run")] = False,
    budget_lease: Annotated[
        str, option("Where all agents count their evictions.", "NAMESPACE/NAME")
    ] = "kube-system/lahar-agent",
    lift_taints: Annotated[
        bool, switch("Only lift the taints that agents left, on --node or on all.", "--lift-taints")
    ] = False,
    proc_root: Annotated[Path, _sensors("The node's procfs.", "FOLDER")] = Path("/proc"),
    sys_root: Annotated[Path, _sensors("Its sysfs, for NUMA nodes.", "FOLDER")] = Path("/sys"),
    cgroup_root: Annotated[Path, _sensors("Its cgroups, v2 or v1.", "FOLDER")] = Path("/sys/fs/cgroup"),
    kubelet_address: Annotated[str | None, _sensors("Without it, disks are not watched.", "HOST:PORT")] = None,
    kubelet_insecure_tls: Annotated[
        bool, switch("Do not check the kubelet's certificate.", "--kubelet-insecure-tls", under="Sensors")
    ] = False,
    listen_address: Annotated[str | None, _monitoring("Serve /metrics here.", "[HOST]:PORT")] = None,
    healthz_address: Annotated[str | None, _monitoring("Serve /healthz and /readyz here.", "[HOST]:PORT")] = None,
    logs: Logging,
) -> None:
    """Evict pods from one node when it is under pressure.

    It runs on that node and reads the use of its memory, CPU and disks. It evicts only batch pods and pods that use
    more than they requested.

    Examples:
      lahar agent --node gpu-1 --dry-run
      lahar agent --lift-taints

    Exit status: 0 after SIGTERM or Ctrl-C, or 2 if its set-up is wrong.
    """
    answer_early_signals()
    import asyncio

    from lahar.agent.agent import Options, lift, serve
    from lahar.agent.kernel import Machine
    from lahar.agent.sampler import Roots
    from lahar.kube import KubeError
    from lahar.runtime.endpoint import Address, ListenError

    if (node is None and not lift_taints) or (node is not None and not re.fullmatch(NAME, node)):
        raise InputError("--node needs the name of a node")
    if lift_taints and dry_run:
        raise InputError("--lift-taints has no dry run")
    logs.start()
    try:
        if lift_taints or node is None:
            say(f"{name}: lifted {', '.join(keys)}" for name, keys in asyncio.run(lift(kubeconfig, node)).items())
            return
        configuration = read_agent_configuration(config, plugins_dir)
        if Machine(proc_root, sys_root).memory() is None:
            raise InputError(f"--proc-root: {proc_root / 'meminfo'} does not give MemTotal and MemAvailable")
        if not cgroup_root.is_dir():
            raise InputError(f"--cgroup-root: {cgroup_root} is no folder")
        options = Options(
            node=node,
            kubeconfig=kubeconfig,
            is_dry_run=dry_run,
            roots=Roots(proc_root, sys_root, cgroup_root),
            kubelet_url=None if kubelet_address is None else _kubelet_url(kubelet_address),
            is_kubelet_insecure=kubelet_insecure_tls,
            budget_lease=namespaced("--budget-lease", budget_lease),
            metrics=Address.parse(listen_address) if listen_address else None,
            health=Address.parse(healthz_address) if healthz_address else None,
        )
        asyncio.run(serve(configuration, options))
    except (KubeError, ListenError) as error:
        raise InputError(str(error)) from error


def read_agent_configuration(file: str | None, plugins_dir: Path | None) -> "AgentConfiguration":
    """Loads the agent's plugins and configuration, or raises InputError. Without a file it gives the defaults."""
    from lahar.agent_plugin import Plugin
    from lahar.agent_plugins import BUILT_IN
    from lahar.configurable.document import ConfigurationError
    from lahar.discovery import PluginError, find_plugins
    from lahar.pressure.settings import load_configuration

    try:
        kinds = find_plugins(Plugin, ENTRY_POINTS, BUILT_IN, plugins_dir)
        return load_configuration(None if file is None else read_document(file), kinds)
    except PluginError as error:
        raise InputError(str(error)) from error
    except ConfigurationError as error:
        raise InputError(f"{file}: {error}" if file else str(error)) from error


def _kubelet_url(address: str) -> str:
    """Returns the URL for `host:port`. An IPv6 host may lack brackets, as it does in a pod's `status.hostIP`."""
    if not (form := re.fullmatch(r"\[?([-\w.:]+?)]?:(\d{1,5})", address, re.ASCII)):
        raise InputError(f"--kubelet-address: write host:port, not {address!r}")
    host, port = form.groups()
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
