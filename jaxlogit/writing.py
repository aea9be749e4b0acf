"""What every output needs: files written whole or not at all, and JSON that any parser reads."""

import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place, and its permissions, only if the block succeeds."""
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _null_or_inf(value: float) -> str | None:
    return None if math.isnan(value) else "Inf" if value > 0 else "-Inf"


def strict_json(value: Any, non_finite: Callable[[float], Any] = _null_or_inf) -> Any:
    """Plain values. JSON has no NaN or infinity: by default they become null, "Inf" and "-Inf"."""
    if type(value) in (bool, int, str) or value is None:  # the commonest, so they come first
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else non_finite(float(value))
    if hasattr(value, "tolist"):
        plain = value.tolist()
        return strict_json(plain, non_finite) if type(plain) is not type(value) else str(value)
    if hasattr(value, "to_dict"):  # a DataFrame, without importing pandas
        value = value.to_dict("records")
    if isinstance(value, Mapping):
        return {str(key): strict_json(each, non_finite) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(each, non_finite) for each in value]
    return value if isinstance(value, int | str) else str(value)
