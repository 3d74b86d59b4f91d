"""Edits a manifest and keeps the rest of its bytes. What does not read back right is refused."""

import copy
import re
from dataclasses import replace
from typing import Any

from kuberemedy.kube.staticpod import flags, mounts, variables
from kuberemedy.kube.staticpod.document import is_utf_16
from kuberemedy.kube.staticpod.draft import Draft
from kuberemedy.kube.staticpod.manifest import normal
from kuberemedy.kube.staticpod.pod import Container, Edit, Mount
from kuberemedy.kube.yaml import splice


def edited(
    file: str,
    text: str,
    edit: Edit,
    *,
    container: str | None = None,
    host_ip: str | None = None,
    node_name: str | None = None,
) -> str:
    """The new text, or ManifestError. The container is by default the only one, or the pod's."""
    draft = Draft(file, text, container, host_ip, node_name)
    _check_request(draft, edit)
    rest = _rest(draft, edit)
    for old in edit.arguments.keys() - set(draft.container.arguments):
        draft.refuse(f"there is no argument {old!r} to replace", draft.node)
    for index, old in reversed(list(enumerate(draft.container.arguments))):
        if edit.arguments.get(old, [old]) != [old]:
            _change(draft, flags.Change(index, edit.arguments[old]))
    for name, value in edit.flags.items():
        _change_flag(draft, name, value)
    for (name, item), new in edit.items.items():
        _change_item(draft, name, item, new)
    for (kind, key), wanted in edit.probes.items():
        draft.become(splice.put(draft.text, draft.node[f"{kind}Probe"]["httpGet"], key, wanted))
    for path in edit.files:
        expected = [*draft.container.mounts, Mount(path=path, host_path=path, read_only=True)]
        before = draft.container
        mounts.mount_file(draft, path)
        _expect(draft, replace(before, mounts=expected), f"mounting {path}")
    for name, value in edit.env.items():
        _change_variable(draft, name, value)
    for path, folder in edit.mounts.items():
        _mount(draft, normal(path), normal(folder))
    found = flags.values(draft.container.arguments)
    if _rest(draft, edit) != rest or any(found.get(n) != v for n, v in edit.flags.items()):
        _refuse_side_effect(draft, "the edit")
    return draft.text


def _check_request(draft: Draft, edit: Edit) -> None:
    if edit and is_utf_16(draft.text):
        draft.refuse("a file in UTF-16 cannot be edited: save it as UTF-8")
    if draft.launch.doubt and (edit.flags or edit.arguments or edit.env or edit.items):
        draft.refuse(f"edit this by hand, since {draft.launch.doubt}", draft.launch.script)
    for name in edit.flags:
        if not re.fullmatch(r"[^-=\d\s][^=]*", name):
            draft.refuse(f"{name!r} is no name for a flag: give it without dashes or a value")
    added = [text for texts in edit.arguments.values() for text in texts]
    for value in (*edit.flags.values(), *edit.env.values(), *added):
        if re.search("[\0\ud800-\udfff]", value or ""):
            draft.refuse(f"a program cannot be given {value!r}")
    for path in (*edit.mounts, *edit.mounts.values()):
        if not path.startswith("/"):
            draft.refuse(f"a mount needs absolute paths, and {path!r} is not one")


def _change(draft: Draft, change: flags.Change) -> None:
    expected = replace(draft.container, arguments=change.on(draft.container.arguments))
    draft.change(change)
    _expect(draft, expected, "changing the arguments")


def _change_flag(draft: Draft, name: str, value: str | None) -> None:
    container = draft.container
    if word := flags.may_be_a_subcommand(container.program, container.arguments, name, value):
        draft.refuse(f"{word!r} may be the value of --{name} or a subcommand: edit it by hand")
    for change in flags.changes(draft.container.arguments, name, value):
        _change(draft, change)


def _change_item(draft: Draft, name: str, item: str, new: str) -> None:
    """A flag may be repeated, so only the one that has the item changes."""
    arguments = draft.container.arguments
    for flag in reversed(flags.find(arguments)):
        if flag.name == name and item in flag.value.split(","):
            value = ",".join(filter(None, (new if x == item else x for x in flag.value.split(","))))
            for index in range(flag.end - 1, flag.start, -1):
                _change(draft, flags.Change(index, []))
            _change(draft, flags.Change(flag.start, [f"--{name}={value}"] if value else []))


def _change_variable(draft: Draft, name: str, value: str | None) -> None:
    before = draft.container
    if value is None:
        renamed = variables.remove_variable(draft, name)
        env = {key: each for key, each in before.env.items() if key != name}
        env |= {renamed: before.env[name]} if renamed else {}
        _expect(draft, replace(before, env=env), f"removing {name}")
        return
    variables.set_variable(draft, name, value)
    after = draft.container
    if (after.env.get(name), after.doubt) != (value, before.doubt):
        _refuse_side_effect(draft, f"setting {name}")


def _mount(draft: Draft, path: str, folder: str) -> None:
    before, wanted = draft.container, Mount(path=path, host_path=folder)
    listed = [
        replace(wanted, read_only=m.read_only) if m.path == path else m for m in before.mounts
    ]
    listed += [] if any(each.path == path for each in listed) else [wanted]
    mounts.mount(draft, path, folder)
    _expect(draft, replace(before, mounts=listed), f"mounting {path}")


def _expect(draft: Draft, expected: Container, doing: str) -> None:
    if draft.container != expected:
        _refuse_side_effect(draft, doing)


def _refuse_side_effect(draft: Draft, doing: str) -> None:
    cause = f"{doing} would not read back as just that. Is the text shared by an anchor?"
    draft.refuse(f"{cause} Edit it by hand", draft.node)


def _rest(draft: Draft, edit: Edit) -> Any:
    """All that the edit must leave alone, beyond what the container's model shows."""
    pod = draft.manifest.pod
    content = copy.deepcopy(dict(pod.content))
    own = content["spec"]["containers"][draft.index]
    for key in ("command", "args", "env"):
        own.pop(key, None)
    if edit.mounts or edit.files or edit.env:
        own.pop("volumeMounts", None)
    for kind, key in edit.probes:
        own[f"{kind}Probe"]["httpGet"].pop(key, None)
    if edit.mounts or edit.files:
        content["spec"].pop("volumes", None)
    if edit.env:
        # These may refer to a variable that is renamed.
        for probe in draft.container.probes:
            own[f"{probe.kind}Probe"].pop("exec", None)
    return content, [each for index, each in enumerate(pod.containers) if index != draft.index]
