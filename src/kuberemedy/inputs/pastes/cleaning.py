"""The steps that clean a paste, in their order."""

import re
from collections.abc import Callable

from kuberemedy.core.errors import InputError
from kuberemedy.inputs.pastes import blocks, characters, hosts, margins, wrapping
from kuberemedy.kube import manifests

_RULESET = re.compile(
    r"^[ \t]*(?:\*(?:filter|nat|mangle|raw|security)$|-P [A-Z]+ |Chain \S+ \(|table \w+ \S+ \{)",
    re.MULTILINE,
)
_YAML_KEY = re.compile(r"^[a-z]\w*:\s", re.MULTILINE)
_ZONE_KEY = re.compile(r"^(?:target|interfaces|sources|services|ports|protocols):", re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} \S", re.MULTILINE)


def parts(text: str, name: str, is_log: Callable[[str], bool]) -> list[str]:
    plain = re.sub(r"\r+\n?", "\n", text) if "\r" in text and "\n" not in text else text
    plain = plain.replace("\r\r\n", "\n").replace("\r\n", "\n")
    manifests.require_indentation(plain, name)
    bare = margins.unquoted(characters.without_html(characters.without_escapes(plain)))
    if "apiVersion" not in bare and (with_prompts := hosts.as_prompts(bare)) != bare:
        return [_repaired(with_prompts)]
    if _is_whole_yaml(plain, name) or ("apiVersion" in plain and _CONFLICT.search(plain)):
        return [text if "\n" in text else plain]
    if margins.has_stamps(bare) and not is_log(bare):
        bare = margins.without_stamps(bare)
    if "\nicmp-block-inversion: " in bare:
        # Without its indentation, a firewalld zone would pass for Helm values.
        bare = _ZONE_KEY.sub(r"  \g<0>", bare)
    if "apiVersion" in bare and not _is_helms(bare) and (found := blocks.manifests_in(bare)):
        manifests.require_indentation(found[0], name)
        if found != [plain] and (line := blocks.shortened_at(bare, found[0])):
            raise InputError(
                f"{name}, line {line}: the manifest is cut short or shortened here. Give the file"
                " itself, or the output of `kubectl get -o yaml`."
            )
        return [text] if found == [plain] else [found[0], *map(_repaired, found[1:])]
    if not _RULESET.search(bare) and (fenced := blocks.settings_in(bare)):
        return list(map(_with_plain_indents, fenced))
    repaired = _repaired(bare)
    return [text if repaired == plain and "\n" in text else repaired]


def _repaired(text: str) -> str:
    text = margins.without_fences(text)
    if "apiVersion" in text and not _is_helms(text):
        return text  # What is wrong with a manifest may be the fault itself.
    return wrapping.unwrapped(characters.as_typed(margins.dedented_log(text)))


def _with_plain_indents(text: str) -> str:
    """One no-break space may be the file's own fault. If all are, a mail program did it."""
    return text.replace("\xa0", " ") if "\n\xa0" in text and "\n  " not in text else text


def _is_helms(text: str) -> bool:
    """Helm prints manifests inside its log, and the log's own reader separates them."""
    return "[debug] " in text or "level=DEBUG" in text or "HOOKS:\n" in text


def _is_whole_yaml(text: str, name: str) -> bool:
    is_json = text.lstrip()[:1] == "{" and '"apiVersion"' in text
    if not (is_json or _YAML_KEY.search(text)) or blocks.BOUNDARY.search(text):
        return False
    if _with_plain_indents(text) != text:
        return False
    try:
        manifests.read(text, name)
        documents = manifests.parse(text, name).documents
    except InputError:
        return False
    # `Here it is:` above a manifest is valid YAML, and still prose.
    return all(
        each is None or (isinstance(each, dict) and not any(" " in key for key in each))
        for each in documents
    )
