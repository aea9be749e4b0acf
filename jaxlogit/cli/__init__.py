"""The command line: argument parsing and printing, nothing else.

A command returns its exit status, and imports what it needs when it runs, so `--help` is quick.
"""

import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from jaxlogit.cli.cache import keep_compiled_programs
from jaxlogit.cli.fit import fit
from jaxlogit.cli.predict import predict
from jaxlogit.cli.run import run
from jaxlogit.cli.verify import verify
from jaxlogit.text import printable

BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 2, 130, 141


def _version() -> str:
    from importlib.metadata import version

    return version("jaxlogit")


app = App(
    name="jaxlogit",
    help="Logistic regression on JAX: fit data, verify derivations and run experiments.",
    help_format="plaintext",
    version=_version,
)
app.command(fit)
app.command(predict)
app.command(run)
app.command(verify)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("Warning:", str(message))
            # JAX compiles afresh where its cache fails, so that is no news.
            warnings.filterwarnings("ignore", "Error .* persistent compilation cache")
            status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return CLOSED_PIPE
    except KeyboardInterrupt as interruption:
        _tell("Interrupted.", *getattr(interruption, "__notes__", ()))
        return INTERRUPTED
    except (CycloptsError, ValueError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename is not None:
            cause = f"{error.filename}: {error.strerror}."
        _tell("Error:", cause, *getattr(error, "__notes__", ()))
        return BAD_INPUT


def _dispatch(arguments: Sequence[str]) -> int:
    command, bound, _ = app.parse_args(list(arguments), print_error=False, exit_on_error=False)
    if command.__module__.startswith(__name__):
        keep_compiled_programs()
    return command(*bound.args, **bound.kwargs) or 0


def _tell(*parts: str) -> None:
    print("\n".join(map(printable, " ".join(parts).split("\n"))), file=sys.stderr)
