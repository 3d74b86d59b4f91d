"""Reads and merges kubeconfigs, by kubectl's rules."""

import base64
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, field

from kuberemedy.core import storage, text
from kuberemedy.core.errors import InputError
from kuberemedy.kube import manifests
from kuberemedy.kube.objects import Json
from kuberemedy.kube.shared import cluster_ca, redaction

_PROXY_SCHEMES = ("http", "https", "socks5")


class Cluster(Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    extensions: list[Json] = field(default_factory=list)


class _Variable(Struct):
    name: str
    value: str = ""


class Plugin(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = field(default_factory=list)
    env: list[_Variable] = field(default_factory=list)
    provide_cluster_info: bool = False
    install_hint: str = ""


class User(Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Plugin | None = None
    auth_provider: Json | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = field(default_factory=list)
    as_user_extra: dict[str, list[str]] = field(default_factory=dict)


class _Names(Struct):
    cluster: str = ""
    user: str = ""


class _Entry(Struct):
    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)
    user: User = field(default_factory=User)
    context: _Names = field(default_factory=_Names)


class _File(Struct, rename="kebab"):
    kind: str = "Config"
    current_context: str = ""
    clusters: list[_Entry] = field(default_factory=list)
    users: list[_Entry] = field(default_factory=list)
    contexts: list[_Entry] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Context:
    name: str
    cluster: Cluster
    user: User
    # The CAs that the server is verified with, as PEM. Empty if it names none.
    ca: str
    # The file that defines the user, and the user's name there.
    user_source: tuple[str, str]

    @property
    def url(self) -> str:
        server = self.cluster.server.rstrip("/")
        return server if "://" in server else f"http://{server}"

    @property
    def server(self) -> str:
        """As it may be shown."""
        return redaction.by_shape(self.cluster.server)

    def __str__(self) -> str:
        return f"{self.server} (context {self.name})"


def load(paths: str, context: str | None) -> Context:
    """`paths` is one file, or several as in KUBECONFIG. The first to define a thing wins."""
    listed = [paths] if os.path.isfile(paths) else filter(None, paths.split(os.pathsep))
    found = [path for path in map(os.path.expanduser, listed) if os.path.exists(path)]
    if not found:
        raise InputError(f"There is no kubeconfig {paths}.")
    files = {path: _read(path) for path in found}
    last_first = list(files.items())[::-1]
    contexts = {e.name: e.context for _, file in last_first for e in file.contexts}
    clusters = {e.name: e.cluster for _, file in last_first for e in file.clusters}
    users = {e.name: (path, e.user) for path, file in last_first for e in file.users}
    name = context or next(filter(None, (file.current_context for file in files.values())), "")
    if name not in contexts:
        problem = f"has no context {name}" if name else "has no current context"
        raise InputError(f"{paths} {problem}. --context takes: {', '.join(contexts) or 'none'}.")
    cluster = clusters.get(contexts[name].cluster, Cluster())
    source, user = users.get(contexts[name].user, ("", User()))
    if problem := _problem(cluster, user):
        raise InputError(f"The context {name} of {paths} {problem}.")
    ca = pem(cluster.certificate_authority, cluster.certificate_authority_data)
    is_tls = cluster.server.lower().startswith("https://")
    return Context(name, cluster, user, ca if is_tls else "", (source, contexts[name].user))


def pem(path: str, data: str) -> str:
    try:
        content = storage.read_bytes(path) if path else base64.b64decode(data)
    except ValueError:
        raise InputError("A certificate or key in the kubeconfig is not valid base64.") from None
    return content.decode("ascii", "ignore")


def client_certificate(user: User) -> str:
    """Without a key that the same file may hold."""
    with suppress(InputError):
        text = pem(user.client_certificate, user.client_certificate_data)
        return "".join(cluster_ca.by_key(text).values())
    return ""


def document(path: str) -> Any:
    documents = manifests.parse(text.decode(storage.read_bytes(path)), path).documents
    return documents[0] if documents else None


def _read(path: str) -> _File:
    file = storage.typed(_without_nulls(document(path) or {}), _File, f"The kubeconfig {path}")
    if file.kind not in ("Config", ""):
        raise InputError(f"{path} is not a kubeconfig: its kind is {file.kind}.")
    for entries in (file.clusters, file.users, file.contexts):
        names = [entry.name for entry in entries]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The kubeconfig {path} defines {twice[0]} twice.")

    def beside(relative: str) -> str:
        return relative and os.path.abspath(os.path.join(os.path.dirname(path), relative))

    for cluster in (entry.cluster for entry in file.clusters):
        cluster.certificate_authority = beside(cluster.certificate_authority)
    for user in (entry.user for entry in file.users):
        user.client_certificate = beside(user.client_certificate)
        user.client_key, user.token_file = beside(user.client_key), beside(user.token_file)
        if user.exec and os.sep in user.exec.command:
            user.exec.command = beside(user.exec.command)
    return file


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _problem(cluster: Cluster, user: User) -> str:
    """What kubectl refuses too."""
    try:
        urlsplit(cluster.server)
        proxy_scheme = urlsplit(cluster.proxy_url).scheme
    except ValueError:
        return "has a server or a proxy-url that is not a URL"
    ca = cluster.certificate_authority, cluster.certificate_authority_data
    certificate = user.client_certificate, user.client_certificate_data
    key = user.client_key, user.client_key_data
    problems = {
        "names no server": not cluster.server,
        "has a proxy-url that is not http, https or socks5": cluster.proxy_url
        and proxy_scheme not in _PROXY_SCHEMES,
        "has both a CA and insecure-skip-tls-verify": any(ca) and cluster.insecure_skip_tls_verify,
        "has a certificate or key both as a file and as data": any(
            map(all, (ca, certificate, key))
        ),
        "has a client certificate and no key": any(certificate) and not any(key),
        "has both a token and a password": user.token and (user.username or user.password),
        "has both exec and auth-provider": user.exec and user.auth_provider,
        "has as-groups, as-uid or as-user-extra, and no `as`": not user.as_user
        and (user.as_groups or user.as_uid or user.as_user_extra),
    }
    return next((problem for problem, applies in problems.items() if applies), "")
