"""Files that a command writes: checked before the work starts."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path


def check_outputs(outputs: Mapping[str, Path], inputs: Sequence[str | Path]) -> None:
    """Refuse a file, by its flag, that cannot be written or that the command needs otherwise."""
    written: dict[Path, str] = {}
    for flag, path in outputs.items():
        if (other := written.setdefault(target := path.resolve(), flag)) != flag:
            raise ValueError(f"{other} and {flag} both name {path}. Give each its own file.")
        if path.exists():
            if not path.is_file():
                raise ValueError(f"{flag} {path} is not a regular file. Give a file's name.")
            if any(path.samefile(each) for each in inputs):
                raise ValueError(f"{flag} {path} would overwrite an input. Give another file.")
            if not os.access(path, os.W_OK):
                raise ValueError(f"{flag} {path} is read-only. Give another file.")
        try:
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise ValueError(
                f"{flag} {path} cannot be written: {error.strerror}. "
                "Give a file in a folder that exists and that you may write to."
            ) from error
