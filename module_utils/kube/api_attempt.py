"""Sends an API server one request. A connection is not enough: a frozen program accepts it."""

import http.client
import re
import ssl
from contextlib import closing
from typing import Any, Dict, Optional
from urllib.parse import urlsplit

from . import api_reading, api_relay, api_transport
from .api_reading import UnreachableError

_SECONDS = 5


def attempt(address: str, kubeconfig: Optional[str]) -> Dict[str, Any]:
    """With the kubeconfig's login, or else with none."""
    if kubeconfig is None:
        return {"address": address, "problem": readiness(address)}
    facts = {"address": address, "kubeconfig": kubeconfig}
    try:
        server = api_relay.Server(kubeconfig)
        server.address = address
        # Unlike /readyz, this needs the login.
        path = "/api/v1/namespaces/kube-system"
        reply = api_reading.request(server.send, "GET", path, seconds=_SECONDS)
    except UnreachableError as error:
        # What we cannot read in the file says nothing of the server.
        if str(error).startswith(kubeconfig):
            return dict(facts, untried=str(error), problem=readiness(address))
        return dict(facts, problem=str(error))
    is_served = reply.is_ok or reply.status in (403, 404)
    user = "".join(re.findall(r'User "(system:node:[^"]+)"', reply.complaint)[:1])
    return dict(facts, status=reply.status, user=user, problem="" if is_served else reply.complaint)


def readiness(address: str) -> str:
    # Nothing secret is sent, so the server's certificate is not verified.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        host = urlsplit(address).netloc
        with closing(http.client.HTTPSConnection(host, timeout=_SECONDS, context=context)) as link:
            link.request("GET", "/readyz")
            response = link.getresponse()
            failed = re.findall(r"\[-\](\S+)", response.read(1 << 16).decode(errors="replace"))
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(api_transport.failure(error))
    if response.status < 500:
        return ""
    return "it is not ready: {}".format(", ".join(failed) or "HTTP {}".format(response.status))
