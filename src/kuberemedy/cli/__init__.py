"""The command line."""

import atexit
import gc
import json
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from kuberemedy.cli.arguments import parser
from kuberemedy.cli.signals import as_interrupts
from kuberemedy.core.errors import KuberemedyError
from kuberemedy.output import terminal

# Nearly all that is read stays in use, so frequent garbage collection would only waste time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_WITH_OWN_MODULE = ("convert", "explain", "timeline", "trace")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Or Python would free it all, one object at a time, just before it exits.
    atexit.register(gc.freeze)
    received: list[int] = []
    try:
        with as_interrupts(received.append):
            return _run(argv)
    except KuberemedyError as error:
        terminal.write(f"kuberemedy: {error}".splitlines(), sys.stderr)
        if "--json" in argv:
            print(json.dumps({"schema": 1, "error": str(error), "exit_code": error.exit_code}))
        return error.exit_code
    except KeyboardInterrupt:
        terminal.write(["", "Interrupted. `kuberemedy status` shows what was changed."], sys.stderr)
        return 128 + next(iter(received), signal.SIGINT)


def _run(argv: Sequence[str]) -> int:
    arguments = parser().parse_args(argv or ["--help"])
    if arguments.command == "completion":
        print(import_module("kuberemedy.cli.completion").script(arguments.shell))
        return 0
    module = arguments.command if arguments.command in _WITH_OWN_MODULE else "commands"
    run = import_module(f"kuberemedy.cli.{module}").run
    from kuberemedy.core.storage import document, json_text

    result, lines = run(arguments)
    try:
        if arguments.json:
            print(json_text(document(result), indent=1), flush=True)
        else:
            terminal.write(lines, sys.stdout)
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Python must not flush again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(result.exit_code)
