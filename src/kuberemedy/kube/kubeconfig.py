"""Reaches an API server from the controller, as kubectl would with the same kubeconfig."""

import json
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from kuberemedy.core.errors import InputError
from kuberemedy.kube import credentials
from kuberemedy.kube.credentials import Credentials
from kuberemedy.kube.kubeconfig_files import Context
from kuberemedy.kube.objects import Json
from kuberemedy.kube.shared import api_reading, api_transport, redaction

if TYPE_CHECKING:
    from urllib3 import PoolManager

_CONNECT_SECONDS = 10
_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": "kuberemedy",
}
# Set for Ansible when the run has a kubeconfig. A run without one is spared the import.
WILL_BE_USED = "_KUBEREMEDY_HAS_KUBECONFIG"


def preload() -> None:
    """Imports urllib3 before Ansible forks, so that no task has to."""
    if os.environ.get(WILL_BE_USED):
        import urllib3  # noqa: F401


class Client:
    """It logs in at its first request."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._credentials = Credentials()
        self._pool: PoolManager | None = None

    def send(self, method: str, path: str, body: Json | None, seconds: float) -> api_reading.Reply:
        import urllib3

        if self._pool is None or self._credentials.have_expired:
            self._pool = self._log_in()
        headers = urllib3.HTTPHeaderDict(_HEADERS)
        for name, value in self._identifying_headers():
            # Go sends UTF-8, and http.client encodes as Latin-1.
            headers.add(name, value.encode().decode("latin-1"))
        try:
            response = self._pool.request(
                method,
                self._context.url + path,
                body=None if body is None else json.dumps(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(seconds, _CONNECT_SECONDS), read=seconds),
                retries=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            why = redaction.of_text(str(api_transport.failure(error)))
            if proxy := proxy_for(self._context):
                why += f" (through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]})"
            raise api_reading.UnreachableError(why) from None
        return api_reading.reply_of(response.status, response.data, response.headers, path)

    def close(self) -> None:
        if self._pool:
            self._pool.clear()

    def _identifying_headers(self) -> list[tuple[str, str]]:
        headers = credentials.impersonation(self._context.user)
        if self._credentials.authorization:
            headers.append(("Authorization", self._credentials.authorization))
        if not all(value.isprintable() for _, value in headers):
            # The library's own refusal would quote the token.
            raise api_reading.UnreachableError("the kubeconfig's token or user has a line break")
        return headers

    def _log_in(self) -> "PoolManager":
        self.close()
        try:
            self._credentials = credentials.of(self._context)
            return _pool(self._context, _tls(self._context, self._credentials))
        except InputError as error:
            why = redaction.of_text(str(error))
        except ssl.SSLError as error:
            why = f"a certificate or key in it is not valid ({error.reason or error.strerror})"
        except ValueError:
            why = "its proxy is not a valid URL"
        raise api_reading.UnreachableError(f"the kubeconfig's login failed: {why}")


def proxy_for(context: Context) -> str:
    """By Go's rules: proxy-url always counts, and the environment's never does for this machine."""
    if context.cluster.proxy_url:
        return context.cluster.proxy_url
    url = urlsplit(context.url)
    proxy = _variable(f"{url.scheme}_proxy")
    spared = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    if not proxy or any(_covers(e.strip(), url.hostname or "", url.netloc) for e in spared):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(entry: str, host: str, with_port: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    suffix = "." + entry.lstrip("*.")
    return entry in ("*", host, with_port) or host.endswith(suffix) or with_port.endswith(suffix)


def _pool(context: Context, tls: ssl.SSLContext) -> "PoolManager":
    import urllib3

    settings: dict[str, Any] = {"ssl_context": tls, "cert_reqs": tls.verify_mode}
    if context.cluster.tls_server_name:
        settings["server_hostname"] = context.cluster.tls_server_name
    if context.cluster.insecure_skip_tls_verify:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    proxy = urlsplit(proxy_for(context))
    if not proxy.scheme:
        return urllib3.PoolManager(**settings)
    name, password = unquote(proxy.username or ""), unquote(proxy.password or "")
    address = proxy.netloc.rpartition("@")[2]
    if proxy.scheme.startswith("socks5"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # As with Go, the proxy resolves the server's name.
        return SOCKSProxyManager(f"socks5h://{address}", name or None, password or None, **settings)
    if name:
        settings["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=f"{name}:{password}")
    if proxy.scheme == "https":
        settings["proxy_ssl_context"] = tls
    return urllib3.ProxyManager(f"{proxy.scheme}://{address}", **settings)


def _tls(context: Context, login: Credentials) -> ssl.SSLContext:
    tls = api_transport.trusting(context.ca)
    if context.cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if login.certificate:
        with ExitStack() as stack:
            files = [stack.enter_context(_unnamed(pem)) for pem in (login.certificate, login.key)]
            certificate, key = (f"/dev/fd/{file.fileno()}" for file in files)
            # With no password at all, OpenSSL would ask the terminal for one.
            tls.load_cert_chain(certificate, key, password="")
    return tls


@contextmanager
def _unnamed(content: str) -> Iterator[IO[str]]:
    """ssl takes a key from a file alone. Not even SIGKILL leaves this one behind."""
    in_memory = getattr(os, "memfd_create", None)
    with open(in_memory("pem"), "w+") if in_memory else tempfile.TemporaryFile("w+") as file:
        file.write(content)
        file.seek(0)
        yield file
