"""Reads and edits how a service starts etcd. An edit that does not read back right is refused."""

import re
from collections.abc import Callable
from dataclasses import replace

from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import services

from kuberemedy.areas.etcd.model.facts import Service
from kuberemedy.areas.etcd.model.startup import releases
from kuberemedy.core.errors import InputError
from kuberemedy.kube.staticpod import flags
from kuberemedy.kube.staticpod.pod import Edit

_PLAIN = re.compile(r"[\w=:/,.@+\[\]-]*")
_GAP = r"(?:[ \t]|\\\r?\n)+"


def launch(service: Service) -> tuple[list[str], dict[str, str]]:
    """The command's words, and etcd's variables."""
    text, read = _unit_text(service), lambda path: service.texts.get(path, "")
    variables = services.environment(text, read)[0]
    own = {name: value for name, value in variables.items() if name.startswith("ETCD_")}
    return services.command(text, read)[0] or [""], own


def edited(service: Service, edit: Edit) -> Service:
    """Raises InputError."""
    if edit.mounts or edit.files or edit.probes or edit.items:
        raise InputError(f"Edit the service {service.unit} by hand.")
    arguments = launch(service)[0][1:]
    # Such a service keeps to its variables.
    has_no_flags = not arguments
    for index, old in reversed(list(enumerate(arguments))):
        if old in edit.arguments:
            service = _with_argument(service, flags.Change(index, edit.arguments[old]))
    for flag, value in edit.flags.items():
        arguments = launch(service)[0][1:]
        if has_no_flags and value is not None:
            service = _with_variable(service, releases.variable(flag), value)
            continue
        for change in flags.changes(arguments, flag, value):
            service = _with_argument(service, change)
    for name, value in edit.env.items():
        service = _with_variable(service, name, value)
    return service


def _unit_text(service: Service) -> str:
    text = "\n".join(service.texts[path] for path in service.unit_files)
    return str(services.with_specifiers(text, service.unit, service.hostname))


def _with_argument(service: Service, change: flags.Change) -> Service:
    (program, *arguments), env = launch(service)
    # A first flag is added after the program.
    old = arguments[change.index] if change.index >= 0 else program
    new = change.texts if change.index >= 0 else [program, *change.texts]
    name, equals, value = old.partition("=")
    quoted = (form for q in "\"'" for form in (f"{q}{old}{q}", f"{name}{equals}{q}{value}{q}"))
    spelt = "|".join(map(re.escape, [old, *quoted]))
    word = rf"""(?P<gap>{_GAP}|(?<=["'])|(?<==)(?!["']))(?:{spelt})(?=[\s"'\\]|\Z)"""

    def rewritten(found: re.Match[str]) -> str:
        gap = found["gap"] or " "
        return found["gap"] + gap.join(new) if new else ""

    wanted = [program, *change.on(arguments)], env
    return _first_that_gives(service, wanted, new, word, rewritten)


def _with_variable(service: Service, name: str, value: str | None) -> Service:
    words, env = launch(service)
    wanted = words, {key: each for key, each in {**env, name: value}.items() if each is not None}
    if name in env:
        line = rf"(?m)^(?P<head>[ \t]*(?:Environment=[\"']?)?{name}=[ \t]*[\"']?)[^\"'\r\n]*"
        line += r"(?P<tail>[\"']?[ \t]*\r?(?:\n|\Z))"
        new = "" if value is None else rf"\g<head>{value}\g<tail>"
        return _first_that_gives(service, wanted, [value or ""], line, lambda at: at.expand(new))
    files = [path for path in service.texts if path not in service.unit_files]
    if files:
        last = replace(service, texts=service.texts | {files[-1]: _ended(service.texts[files[-1]])})
        added = f"{name}={value}\n"
        return _first_that_gives(last, wanted, [value or ""], r"\Z", lambda _: added)
    added = f"Environment={name}={value}\n"
    return _first_that_gives(
        service, wanted, [value or ""], r"(?m)^(?=ExecStart=)", lambda _: added
    )


def _ended(text: str) -> str:
    return text if text.endswith("\n") or not text else f"{text}\n"


def _first_that_gives(
    service: Service,
    wanted: tuple[list[str], dict[str, str]],
    written: list[str],
    pattern: str,
    rewritten: Callable[[re.Match[str]], str],
) -> Service:
    """Tries each place, since the same text may be in a comment, or be overridden."""
    for path, text in (
        reversed(service.texts.items()) if all(map(_PLAIN.fullmatch, written)) else ()
    ):
        for found in re.finditer(pattern, text):
            new = text[: found.start()] + rewritten(found) + text[found.end() :]
            after = replace(service, texts=service.texts | {path: new})
            # A package upgrade would replace a file outside /etc.
            if launch(after) == wanted and path.startswith("/etc/"):
                return after
    raise InputError(f"No safe edit of the files of the service {service.unit} makes that change.")
