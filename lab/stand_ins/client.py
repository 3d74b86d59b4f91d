"""The stand-ins' way to the API server."""

import base64
import json
import os
import re
import ssl
import tempfile
import urllib.error
import urllib.request
from functools import cache
from pathlib import Path
from typing import Any


@cache
def _access() -> tuple[str, ssl.SSLContext]:
    fields = dict(re.findall(r"([\w-]+): (\S+)", Path(os.environ["KUBECONFIG"]).read_text()))
    authority, certificate, key = (
        base64.b64decode(fields[f"{name}-data"]).decode()
        for name in ("certificate-authority", "client-certificate", "client-key")
    )
    context = ssl.create_default_context(cadata=authority)
    with tempfile.NamedTemporaryFile("w", dir="/run") as file:
        print(certificate, key, sep="\n", file=file, flush=True)
        context.load_cert_chain(file.name)
    return fields["server"], context


def call(path: str, patch: object = None) -> Any:
    """An empty object for one that is not there."""
    server, context = _access()
    request = urllib.request.Request(
        server + path,
        json.dumps(patch).encode() if patch else None,
        {"Content-Type": "application/merge-patch+json"},
        method="PATCH" if patch else "GET",
    )
    try:
        with urllib.request.urlopen(request, timeout=20, context=context) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise
        return {}
