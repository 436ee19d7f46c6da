"""`lahar jobs`, which lists jobs as `squeue` does."""

import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

from lahar.cli import options
from lahar.cli.options import Connection, option
from lahar.cli.terminal import is_terminal, tell, width, write, write_screen
from lahar.manifests import InputError
from lahar.objects.volcano import SCHEDULER_NAME
from lahar.report.text import as_json, printable

if TYPE_CHECKING:
    from lahar.cli.live_jobs import Objects
    from lahar.report.jobs import JobRow

_STATES = ("running", "waiting", "idle", "finished")
_SLURM_STATES = {"pending": "waiting", "pd": "waiting", "r": "running", "completed": "finished", "cd": "finished"}


class Filters(NamedTuple):
    """The flags that choose among the jobs. Each takes several values, repeated or parted by commas."""

    queues: Annotated[list[str], option("Only those of this queue. Repeatable.", "NAME", "--queue", "-q")] = []
    users: Annotated[list[str], option("Only this user's. Repeatable.", "NAME", "--user", "-u")] = []
    states: Annotated[
        list[str],
        option("Only running, waiting, idle or finished ones, or `all`. Repeatable.", "STATE", "--state", "-t"),
    ] = []


def jobs(
    filters: Filters,
    connection: Connection,
    namespace: options.Namespace = None,
    everywhere: options.AllNamespaces = False,
    watch: Annotated[bool, option("Show them again whenever they change.", None, "--watch", "-w")] = False,
    scheduler_names: options.SchedulerNames = [SCHEDULER_NAME],
    output: options.Output = "table",
) -> None:
    """List your jobs, with why each one waits.

    It reads the live cluster, needs rights in one namespace only, and changes nothing. Finished jobs are left out
    unless --state asks for them.

    Examples:
      lahar jobs
      lahar jobs -n vision --state waiting --watch
      lahar jobs -A --queue research -o json

    Exit status: 0, or 2 for bad input or a cluster that cannot be read.
    """
    from lahar import kube
    from lahar.cli.connection import connected
    from lahar.cli.live_jobs import read_jobs, watch_jobs

    listing = _Listing(filters, scheduler_names, is_json=output == "json")

    async def list_them(client: kube.Client) -> None:
        listing.namespace = "" if everywhere else namespace or client.namespace
        if watch:
            await watch_jobs(client, listing.namespace, listing.show_again)
        else:
            listing.show(await read_jobs(client, listing.namespace))

    connected(connection, list_them)


class _Listing:
    """Chooses the jobs that the flags ask for, and prints them."""

    def __init__(self, filters: Filters, scheduler_names: Collection[str], *, is_json: bool) -> None:
        self.namespace = ""
        self._queues, self._users = _values(filters.queues), _values(filters.users)
        self._states, self._hides_finished = _states_named(filters.states), not filters.states
        self._scheduler_names, self._is_json = scheduler_names, is_json
        self._shown: object = None

    def show(self, objects: "Objects") -> None:
        rows, remark = self._chosen(objects)
        write(self._text(rows))
        if remark and not self._is_json:
            tell("note", remark)

    def show_again(self, objects: "Objects", has_changed: bool, problem: str) -> None:
        """A terminal is redrawn. A pipe or a program gets the list again only if more than its times has changed.

        The watch logs its own problems to standard error, but redrawing wipes those from a terminal.
        """
        from msgspec.structs import replace

        if is_terminal() and not self._is_json:
            rows, remark = self._chosen(objects)
            heading = printable(f"OUT OF DATE: {problem}" if problem else f"{time.strftime('%X')}  {remark}")
            write_screen([heading, *self._table(rows).splitlines()])
        elif has_changed:
            rows, _ = self._chosen(objects)
            timeless = {(row.pod_group, row.title): replace(row, waited_seconds=None, ran_seconds=None) for row in rows}
            if timeless != self._shown:
                self._shown = timeless
                write(self._text(rows) if self._is_json else (self._table(rows) or "No jobs.\n") + "\n")

    def _chosen(self, objects: "Objects") -> tuple[list["JobRow"], str]:
        """Returns the rows, and a remark if there are none or some are hidden."""
        from lahar.cluster.reason import counted
        from lahar.report.jobs import job_rows

        every = job_rows(objects, self._scheduler_names, time.time())
        fitting = [row for row in every if _lets_in(self._queues, row.queue) and _lets_in(self._users, row.user)]
        rows = [row for row in fitting if row.state in self._states]
        if self._hides_finished and (hidden := len(fitting) - len(rows)):
            return rows, f"--state finished shows {counted(hidden, 'more job')}"
        where = f" in namespace {self.namespace}" if self.namespace else ""
        return rows, "" if rows else f"no job{where} fits the filters" if every else f"there are no jobs{where}"

    def _text(self, rows: Sequence["JobRow"]) -> str | bytes:
        return as_json({"jobs": rows}) if self._is_json else self._table(rows)

    def _table(self, rows: Sequence["JobRow"]) -> str:
        from lahar.report.jobs_table import jobs_as_table

        lines = jobs_as_table(rows, time.time(), width(), with_namespaces=not self.namespace) if rows else ()
        return "".join(f"{line}\n" for line in lines)


def _values(given: Sequence[str]) -> set[str]:
    return {value.strip() for value in ",".join(given).split(",")} if given else set()


def _lets_in(wanted: Collection[str], value: str | None) -> bool:
    return not wanted or value in wanted


def _states_named(given: Sequence[str]) -> Collection[str]:
    """Reads `--state`, which takes Slurm's words too."""
    states = {_SLURM_STATES.get(each.lower(), each.lower()) for each in _values(given)}
    if unknown := states - {*_STATES, "all"}:
        raise InputError(f"--state: there is no {min(unknown)!r:.40}; name {', '.join(_STATES)}, or `all`")
    return _STATES if "all" in states else states or _STATES[:-1]
