"""A quicker start and exit, for commands that take about a second."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path


@contextmanager
def quick_imports() -> Iterator[None]:
    """Keep the garbage collector off what is imported here, which lives as long as the process."""
    if "jax" in sys.modules:  # called from a program whose memory is not ours to manage
        yield
        return
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, unless JAX is already in use or has been given a folder."""
    if "jax" in sys.modules or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError):  # without the cache, commands only start more slowly
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(private_folder())
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        if _jaxlib().startswith(("0.10.", "0.11.")):
            # XLA takes its own tuning hints for missing processor features, and logs each hit.
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def private_folder() -> Path:
    """Return a cache folder for this jaxlib and processor, or raise OSError if it is not private.

    Whoever can write to the cache can run code in this process.
    """
    from platformdirs import user_cache_path

    root = user_cache_path("jaxlogit")
    folder = root / f"jaxlib-{_jaxlib()}-{_processor()}"
    for each in (root, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = each.lstat()
        if os.name == "posix" and (found.st_uid != os.getuid() or found.st_mode & 0o777 != 0o700):
            raise PermissionError(f"{each} is not private.")
    return folder


@cache
def _jaxlib() -> str:
    from importlib.metadata import version

    return version("jaxlib")


def _processor() -> str:
    """Return a hash of the processor's model and features.

    Machines may share a home folder, and code compiled for one can crash another.
    """
    import hashlib
    import platform

    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else [platform.processor()]
    kinds = {line for line in lines if line.startswith(("model name", "flags", "Features"))}
    identity = repr((platform.machine(), sorted(kinds or lines)))
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
