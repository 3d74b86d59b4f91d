"""The most that kuberemedy reads. docs/reference/input.md has the same table."""

from kuberemedy.core.errors import InputError

MIB = 1 << 20
# One file or stream, and all the files of one chart together.
TEXT_BYTES = 256 * MIB
# A folder, or a snapshot or plan in a regular file: 400 kB for each of 5,000 nodes.
SAVED_BYTES = 2048 * MIB
FOLDER_ENTRIES = 100_000
# Of compressed files and archives within an archive.
ARCHIVE_DEPTH = 3
PIPE_SILENCE_SECONDS = 120
# Of YAML, JSON, folders, and charts within charts.
DEPTH = 100
# What aliases may add to a text. A value counts once more for each 64 characters.
ALIASED_VALUES = 1_000_000


class LimitError(InputError):
    def __init__(self, source: object, excess: str) -> None:
        super().__init__(f"{source} {excess}, which is more than kuberemedy reads.")


def check_size(size: int, source: object, most: int = TEXT_BYTES) -> None:
    if size > most:
        raise LimitError(source, f"holds over {most // MIB} MiB")


def check_yaml(text: str | bytes, source: str) -> None:
    """Comes before any loading, since loaders recurse, and their callers expand aliases.

    Bad syntax is left for the loader to report.
    """
    import yaml  # Late, since `trace` reads no YAML.

    anchors: dict[str | None, tuple[int, int]] = {}
    # For each open collection: its anchor, and the number of values before it.
    stack: list[tuple[str | None, int]] = []
    deepest, values, aliased = [0], 0, 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.ScalarEvent):
                values += (size := 1 + len(event.value) // 64)
                anchors[event.anchor] = size, 0
                continue
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append((event.anchor, values))
                deepest.append(len(stack))
                values += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                (anchor, before), level = stack.pop(), deepest.pop()
                anchors[anchor] = values - before, level - len(stack)
                deepest[-1] = max(deepest[-1], level)
            elif isinstance(event, yaml.AliasEvent):
                if any(anchor == event.anchor for anchor, _ in stack):
                    raise InputError(f"{source} is not valid: *{event.anchor} is within itself.")
                size, height = anchors.get(event.anchor, (0, 0))
                values, aliased = values + size, aliased + size
                deepest[-1] = max(deepest[-1], len(stack) + height)
            if deepest[-1] > DEPTH:
                raise LimitError(source, f"nests over {DEPTH} levels deep")
            if aliased > ALIASED_VALUES:
                raise LimitError(source, f"has aliases for over {ALIASED_VALUES:,} values")
    except (yaml.YAMLError, UnicodeError) as error:
        # Newer releases of libyaml have a limit of their own, and read ahead to it.
        if "maximum nesting depth" in str(error):
            raise LimitError(source, f"nests over {DEPTH} levels deep") from None
