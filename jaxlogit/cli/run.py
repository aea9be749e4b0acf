"""`jaxlogit run`."""

from pathlib import Path

from jaxlogit.runner.run import run as run_config


def run(config: str, set: list[str] | None, out: Path | None) -> int:
    result = run_config(config, overrides=set or (), out=out)
    print(result)
    return 0 if result.ok else 1
