"""The `dtype-lint` command."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from dtype_lint.model.errors import UsageError

# Imported only when used: a plain lint must start quickly, and without any ML framework.
_COMMANDS = {
    "verify": "dtype_lint.cli.verify",
    "repair": "dtype_lint.cli.repair",
    "rule": "dtype_lint.cli.rule",
    "server": "dtype_lint.cli.server",
    "setups": "dtype_lint.cli.setups",
    "watch": "dtype_lint.cli.watch",
}
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    from dtype_lint.cli.console import prepare_streams, say
    from dtype_lint.lint import collector

    arguments = list(sys.argv[1:] if argv is None else argv)
    prepare_streams()
    try:
        module = "dtype_lint.cli.lint"
        if arguments and arguments[0] in _COMMANDS:
            module = _COMMANDS[arguments.pop(0)]
        with collector.paused():
            command = import_module(module)
        code: int = command.main(arguments)
        sys.stdout.flush()
    except UsageError as error:
        say(f"dtype-lint: error: {error}")
        return 2
    except KeyboardInterrupt:
        say("dtype-lint: interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except OSError as error:
        _discard_output()
        say(f"dtype-lint: error: {error}")
        return 2
    except Exception:
        import traceback

        traceback.print_exc()
        say("dtype-lint: internal error; please report it with the traceback above")
        return 2
    return code


def _discard_output() -> None:
    """Keep Python from failing again when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
