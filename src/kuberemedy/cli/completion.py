"""`kuberemedy completion`."""

import argparse

import shtab

from kuberemedy.cli.arguments import parser
from kuberemedy.planning import areas, catalogue

_PATHS = (
    *("files", "plan", "output", "inventory", "kubeconfig"),
    *("node_facts", "values", "programs", "ruleset", "private_key", "vault_password_file"),
)


def script(shell: str) -> str:
    main = parser()
    # These are not in the parser, where they would slow --help and replace our error messages.
    choices = {"finding": list(catalogue.entries()), "only": list(areas.MODULES)}
    (commands,) = (a for a in main._actions if isinstance(a, argparse._SubParsersAction))
    for action in (each for command in commands.choices.values() for each in command._actions):
        if action.dest in _PATHS:
            action.complete = shtab.FILE
        action.choices = choices.get(action.dest, action.choices)
    return shtab.complete(main, shell)
