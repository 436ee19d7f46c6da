"""Lets `lahar run` take vc-scheduler's command line as it is: Go's spellings, and flags that mean nothing here."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from typer.core import TyperOption

from lahar.cli.command import Command
from lahar.manifests import InputError
from lahar.objects.literals import GO_BOOLEANS

NOTES = "lahar.notes"
"""The key in the context's `meta` under which `GoCommand` lists the flags that it ignored, and why."""

_EVERY_NODE = "every node is considered"
_STANDARD_ERROR = "the log goes to standard error, line by line"
_ONE_FORMAT = "the log has one format, which --log-format chooses"
_NO_SHARDS = "NodeShards are not read, so every node is used unless --node-selector says otherwise"

INERT_OPTIONS = {
    "schedule-period": "a cycle runs when something changes",
    "resync-period": "watches are resumed, and lists repeated only when they must be",
    "resource-sync-timeout": "nothing is decided until the whole cluster has been read",
    **dict.fromkeys(("minimum-feasible-nodes", "minimum-percentage-nodes-to-find"), _EVERY_NODE),
    "percentage-nodes-to-find": _EVERY_NODE,
    **dict.fromkeys(("node-worker-threads", "gate-removal-worker-num"), "there are no worker threads"),
    **dict.fromkeys(("scheduler-sharding-mode", "scheduler-sharding-name"), _NO_SHARDS),
    "ignored-provisioners": "attach limits hold only for drivers whose CSINode states one",
    "feature-gates": "there are no feature gates",
    "ca-cert-file": "the health port asks for no client certificate",
    **dict.fromkeys(("log-flush-frequency", "log-dir", "log-file", "log-file-max-size"), _STANDARD_ERROR),
    **dict.fromkeys(("stderrthreshold", "alsologtostderrthreshold"), _STANDARD_ERROR),
    **dict.fromkeys(("vmodule", "log-backtrace-at"), "the log has one level, which -v sets"),
}
INERT_SWITCHES = {
    "enable-pprof": "pprof is Go's; py-spy can profile a running Lahar",
    "csi-storage": "the capacity of storage is heeded for every driver that publishes it",
    **dict.fromkeys(("logtostderr", "alsologtostderr", "one-output"), _STANDARD_ERROR),
    "legacy-stderr-threshold-behavior": _STANDARD_ERROR,
    **dict.fromkeys(("add-dir-header", "skip-headers", "skip-log-headers"), _ONE_FORMAT),
}

_STRAY_REDIRECTION = "2>&1"
"""Volcano's chart passes this as an argument, although no shell is there to interpret it."""


class GoCommand(Command):
    """A command that accepts flags as Go programs spell them, such as `--leader-elect=false`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # The line is being completed, and so is unfinished.
            return super().parse_args(ctx, args)
        options = [each for each in self.params if isinstance(each, TyperOption)]
        switches = {name[2:] for each in options if each.is_flag and each.secondary_opts for name in each.opts}
        valued = {name.lstrip("-") for each in options if not each.is_flag for name in each.opts}
        unset = {f"{name}=" for each in options if each.default is None for name in each.opts}
        notes: list[str] = ctx.meta.setdefault(NOTES, [])
        translated = _translate(args, switches, valued | INERT_OPTIONS.keys(), notes)
        # In Go an empty value such as `--kubeconfig=` means that the flag is not set, and charts rely on that.
        return super().parse_args(ctx, [argument for argument in translated if argument not in unset])


def _translate(
    arguments: Iterable[str], switches: Collection[str], valued: Collection[str], notes: list[str]
) -> Iterator[str]:
    """Yields the arguments as Typer spells them. A flag that has no effect is dropped, and gets a line in `notes`."""
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        name = flag.lstrip("-").replace("_", "-")  # Go's flags accept underscores for hyphens.
        if not flag.startswith("--") and flag != "-v":
            if argument != _STRAY_REDIRECTION:
                yield argument
            continue
        if name == "config":  # Typer would suggest --kubeconfig, which is nearest by spelling.
            raise InputError("--config: `lahar run` calls it --scheduler-conf, as vc-scheduler does")
        if name in valued and not equals:
            if (following := next(remaining, None)) is None:
                raise InputError(f"--{name} needs a value")
            equals, value = "=", following
        if why := INERT_OPTIONS.get(name) or INERT_SWITCHES.get(name):
            notes.append(f"--{name} has no effect: {why}")
        elif name in switches and equals:
            if value not in GO_BOOLEANS:
                raise InputError(f"--{name} is true or false, not {value!r}")
            yield f"--{name}" if GO_BOOLEANS[value] else f"--no-{name}"
        else:
            yield f"--{name}{equals}{value}"
