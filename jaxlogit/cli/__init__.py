"""The command line: argument parsing and printing, nothing else.

Each command is the function of its name in the module of its name, and returns its exit status.
The module is imported only when the command runs, so `--help` is quick.
"""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from jaxlogit.cli.flags import parse
from jaxlogit.cli.startup import keep_compiled_programs, quick_imports
from jaxlogit.text import printable

BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack some of the data's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_message(
                "Warning:", str(message)
            )
            # JAX compiles afresh where its cache fails, so the user need not know.
            warnings.filterwarnings("ignore", "Error .* persistent compilation cache")
            status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return CLOSED_PIPE
    except KeyboardInterrupt as interruption:
        _print_message("Interrupted.", *getattr(interruption, "__notes__", ()))
        return INTERRUPTED
    except (ValueError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename is not None:
            cause = f"{error.filename}: {error.strerror}."
        _print_message("Error:", cause, *getattr(error, "__notes__", ()))
        return BAD_INPUT


def _dispatch(arguments: Sequence[str]) -> int:
    try:
        flags = parse(arguments)
    except SystemExit:  # the help or the version has been printed
        return 0
    name = flags.pop("command")
    keep_compiled_programs()
    with quick_imports():
        command = getattr(import_module(f"{__name__}.{name}"), name)
    return command(**flags)


def _print_message(*parts: str) -> None:
    print("\n".join(map(printable, " ".join(parts).split("\n"))), file=sys.stderr)
