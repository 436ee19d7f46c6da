"""Connects a command to the live cluster. It is a module of its own, as the API client is slow to import."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from lahar import kube
from lahar.cli.options import Connection
from lahar.manifests import InputError

T = TypeVar("T")


def connected(connection: Connection, work: Callable[[kube.Client], Awaitable[T]]) -> T:
    """Connects to the cluster and runs `work`. A failure of the API becomes an InputError."""

    async def connect_and_work() -> T:
        async with kube.connect(connection.kubeconfig, context=connection.context) as client:
            return await work(client)

    try:
        return asyncio.run(connect_and_work())
    except kube.KubeError as error:
        raise InputError(str(error)) from error
