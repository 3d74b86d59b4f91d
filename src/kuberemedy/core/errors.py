"""The errors that kuberemedy raises, and its exit codes."""

from enum import IntEnum


class ExitCode(IntEnum):
    """How a command ended."""

    OK = 0
    ERRORS = 1
    BAD_INPUT = 2
    UNCHECKED = 3
    UNDONE = 4
    UNDO_FAILED = 5


class KuberemedyError(Exception):
    """The base of every error here. Its message is written for the operator."""

    exit_code = ExitCode.BAD_INPUT


class NoRepairError(Exception):
    """A planner has no step for a fault. The message says why, and is shown as the reason."""


class InputError(KuberemedyError):
    """A file, inventory, variable or argument cannot be used. Nothing was changed."""


class StalePlanError(InputError):
    """The nodes are no longer as the plan found them. Nothing was changed."""


class BusyError(InputError):
    """Another run is changing the same nodes, cluster or files. Nothing was changed."""


class PlaybookError(KuberemedyError):
    """Ansible stopped before the run had a result."""

    exit_code = ExitCode.UNCHECKED


class CancelledError(KuberemedyError):
    """The caller cancelled before anything was changed."""

    exit_code = ExitCode.UNCHECKED
