"""Files that a command writes: checked before the work, and written whole or not at all."""

import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path


def check_outputs(outputs: Mapping[str, Path | None], inputs: Sequence[str | Path]) -> None:
    """Refuse a file, by its flag, that cannot be written or that the command needs otherwise."""
    written: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path is None:
            continue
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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place, and its permissions, only if the block succeeds."""
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
