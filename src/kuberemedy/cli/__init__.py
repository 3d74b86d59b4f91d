"""The command line."""

import json
import os
import sys
from collections.abc import Sequence

from kuberemedy import terminal
from kuberemedy.cli.arguments import parser
from kuberemedy.errors import KuberemedyError

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        return _answer(argv)
    except KuberemedyError as error:
        terminal.write(f"kuberemedy: {error}".splitlines(), sys.stderr)
        if "--json" in argv:
            print(json.dumps({"schema": 1, "error": str(error), "exit_code": error.exit_code}))
        return error.exit_code
    except KeyboardInterrupt:
        terminal.write(["", "Interrupted. `kuberemedy status` tells what is changed."], sys.stderr)
        return _INTERRUPTED


def _answer(argv: Sequence[str]) -> int:
    arguments = parser().parse_args(argv or ["--help"])
    if arguments.command == "trace":
        from kuberemedy.cli.trace import run
    elif arguments.command == "convert":
        from kuberemedy.cli.convert import run  # type: ignore[assignment]
    elif arguments.command == "timeline":
        from kuberemedy.cli.timeline import run  # type: ignore[assignment]
    else:
        from kuberemedy.cli.commands import run  # type: ignore[assignment]
    from kuberemedy.storage import document

    result, lines = run(arguments)
    try:
        if arguments.json:
            print(json.dumps(document(result), indent=1), flush=True)
        else:
            terminal.write(lines, sys.stdout)
    except BrokenPipeError:
        # Whoever read us, such as `head`, has had enough. Python must not flush again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return result.exit_code
