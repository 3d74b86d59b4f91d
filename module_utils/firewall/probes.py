"""Tries the way to the API server through a load balancer. It sends no credentials."""

import socket
import time
from typing import Any, Dict, List

from ..agent import sockets

_HANDSHAKE_SECONDS = 3


def handshake(address: str, port: int, seconds: float = 0) -> Dict[str, Any]:
    """A load balancer accepts connections even with no backend. Only a backend speaks TLS."""
    import ssl

    context = ssl.create_default_context()
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    give_up = time.monotonic() + seconds
    while True:
        try:
            with socket.create_connection((address, port), _HANDSHAKE_SECONDS) as plain:
                context.wrap_socket(plain).close()
        except OSError as error:
            if time.monotonic() >= give_up:
                is_closed = isinstance(error, (ssl.SSLEOFError, ConnectionResetError))
                detail = "it closed the connection" if is_closed else str(error)
                return {"state": "failed", "detail": detail}
            time.sleep(1)
        else:
            return {"state": "passed", "detail": "the API server answered"}


def clients(port: int, among: List[str]) -> Dict[str, Any]:
    """Those of the addresses that have a connection to this port of the node."""
    return {"clients": sorted(sockets.clients(port).intersection(among))}
