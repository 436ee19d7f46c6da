"""The API server's limit: a client that is told where each pod goes, and does nothing but post the bindings.

It is run by its path and uses no library, so that neither its start nor its requests cost anything to speak of.
"""

import asyncio
import json
import re
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path

CONNECTIONS = 32


def request(pod: str, node: str, host: str, token: str) -> bytes:
    body = json.dumps({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"name": node}})
    return (
        f"POST /api/v1/namespaces/default/pods/{pod}/binding HTTP/1.1\r\nHost: {host}\r\n"
        f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def post(requests: Iterator[bytes], host: str, port: int, tls: ssl.SSLContext) -> None:
    reader, writer = await asyncio.open_connection(host, port, ssl=tls)
    for each in requests:
        writer.write(each)
        head = await reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 201"):
            raise SystemExit(head.decode())
        await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))


async def main(host: str, port: int, token: str, authority: str, nodes: dict[str, str]) -> None:
    tls = ssl.create_default_context(cafile=authority)
    requests = (request(pod, node, host, token) for pod, node in nodes.items())
    await asyncio.gather(*(post(requests, host, port, tls) for _ in range(CONNECTIONS)))
    await asyncio.Event().wait()  # Like a scheduler, it is measured and then stopped.


if __name__ == "__main__":
    asyncio.run(main(**json.loads(Path(sys.argv[1]).read_text())))
