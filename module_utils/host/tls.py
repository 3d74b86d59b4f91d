"""Handshakes and requests that show what a local server really does."""

import http.client
import socket
import ssl
from contextlib import closing
from typing import Dict, Optional, Tuple
from urllib.parse import urlsplit

from ..agent.system import NodeError
from ..kube import api_transport

# The paths of a certificate and of its key.
Pair = Optional[Tuple[str, str]]

_SECONDS = 3


def served(url: str, name: Optional[str] = None, pair: Pair = None) -> str:
    """The certificate that the server presents for this name, as PEM. Empty if it gives none."""
    parts = urlsplit(url)
    try:
        link = socket.create_connection((parts.hostname, parts.port or 443), _SECONDS)
        with link, _context(pair).wrap_socket(link, server_hostname=name) as secured:
            return ssl.DER_cert_to_PEM_cert(secured.getpeercert(True) or b"")
    except (OSError, ValueError):
        return ""


def status(url: str, pair: Pair = None, headers: Optional[Dict[str, str]] = None) -> int:
    parts = urlsplit(url)
    try:
        link = http.client.HTTPSConnection(parts.netloc, timeout=_SECONDS, context=_context(pair))
        with closing(link):
            link.request("GET", parts.path + "?" + parts.query, headers=headers or {})
            return link.getresponse().status
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NodeError(str(api_transport.failure(error))) from None


def accepts_connections(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), _SECONDS).close()
    except (OSError, ValueError, OverflowError):
        return False
    return True


def _context(pair: Pair) -> ssl.SSLContext:
    # Nothing secret is sent, and the server's certificate may be the very fault.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if pair:
        context.load_cert_chain(*pair)
    return context
