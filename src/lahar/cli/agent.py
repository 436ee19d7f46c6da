"""`lahar agent`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from lahar.cli.options import Kubeconfig, option
from lahar.cli.terminal import answer_early_signals
from lahar.manifests import InputError
from lahar.manifests.configuration import read_document
from lahar.objects import Metadata

if TYPE_CHECKING:
    from lahar.pressure.settings import Configuration

ENTRY_POINTS = "lahar.agent_plugins"

_SENSORS, _WATCHING = "Sensors", "Metrics, health and logs"
_NAME = r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?"


def agent(
    node: Annotated[str | None, option(None, "The node that it runs on.", "NAME")] = None,
    config: Annotated[str | None, option(None, "The configuration. Else the defaults.", "FILE")] = None,
    dry_run: Annotated[
        bool, option(None, "Neither evict nor taint, but say what would be.", None, "--dry-run")
    ] = False,
    plugins_dir: Annotated[Path | None, option(None, "Python files with plugins of your own.", "FOLDER")] = None,
    budget_lease: Annotated[
        str, option(None, "Where all agents count their evictions.", "NAMESPACE/NAME")
    ] = "kube-system/lahar-agent",
    lift_taints: Annotated[
        bool, option(None, "Only lift the taints that agents left, on `--node` or on all.", None, "--lift-taints")
    ] = False,
    kubeconfig: Kubeconfig = None,
    proc_root: Annotated[Path, option(_SENSORS, "The node's procfs.", "FOLDER")] = Path("/proc"),
    sys_root: Annotated[Path, option(_SENSORS, "Its sysfs, for NUMA nodes.", "FOLDER")] = Path("/sys"),
    cgroup_root: Annotated[Path, option(_SENSORS, "Its cgroups, v2 or v1.", "FOLDER")] = Path("/sys/fs/cgroup"),
    kubelet_address: Annotated[str | None, option(_SENSORS, "Without it, disks are not watched.", "HOST:PORT")] = None,
    kubelet_insecure_tls: Annotated[
        bool, option(_SENSORS, "Do not check the kubelet's certificate.", None, "--kubelet-insecure-tls")
    ] = False,
    listen_address: Annotated[str | None, option(_WATCHING, "Serve `/metrics` here.", "[HOST]:PORT")] = None,
    healthz_address: Annotated[str | None, option(_WATCHING, "And `/healthz` and `/readyz`.", "[HOST]:PORT")] = None,
    log_format: Annotated[Literal["text", "json"], option(_WATCHING, "Of each line of the log.")] = "text",
    verbosity: Annotated[int, option(_WATCHING, "6 adds requests.", "N", "--v", "-v")] = 0,
) -> None:
    """Evict pods from one node when it is under pressure, batch pods first, until SIGTERM or Ctrl-C."""
    answer_early_signals()
    # These take longer to import than the other commands take to run.
    import asyncio

    from lahar.agent.options import Options
    from lahar.agent.process import lift, serve
    from lahar.agent.sensors.machine import Machine
    from lahar.agent.sensors.sampler import Roots
    from lahar.kube import KubeError
    from lahar.runtime.address import Address, ListenError
    from lahar.runtime.logs import Format, log_to_standard_error

    if (node is None and not lift_taints) or (node is not None and not re.fullmatch(_NAME, node)):
        raise InputError("--node needs the name of a node")
    if lift_taints and dry_run:
        raise InputError("--lift-taints has no dry run")
    log_to_standard_error(Format(log_format), verbosity)
    try:
        if lift_taints or node is None:
            for name, keys in asyncio.run(lift(kubeconfig, node)).items():
                print(f"{name}: lifted {', '.join(keys)}")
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
            budget_lease=_lease(budget_lease),
            metrics=Address.parse(listen_address) if listen_address else None,
            health=Address.parse(healthz_address) if healthz_address else None,
        )
        asyncio.run(serve(configuration, options))
    except (KubeError, ListenError) as error:
        raise InputError(str(error)) from error


def read_agent_configuration(file: str | None, plugins_dir: Path | None) -> "Configuration":
    from lahar.agent_plugin import Plugin
    from lahar.agent_plugins import BUILT_IN
    from lahar.configurable.findings import ConfigurationError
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
    """An IPv6 address may come without brackets, as Kubernetes writes a host's."""
    if not (form := re.fullmatch(r"\[?([-\w.:]+?)]?:(\d{1,5})", address, re.ASCII)):
        raise InputError(f"--kubelet-address: write host:port, not {address!r}")
    host, port = form.groups()
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def _lease(text: str) -> Metadata:
    if not re.fullmatch(f"{_NAME}/{_NAME}", text):
        raise InputError(f"--budget-lease: write namespace/name, not {text!r}")
    namespace, name = text.split("/")
    return Metadata(name, namespace)
