"""`jaxlogit run`."""

from pathlib import Path

from jaxlogit.runner.run import run as run_config


def run(
    config: str,
    set: list[str] | None,
    out: Path | None,
    resume: bool,
    shard: str | None,
    format: str | None,
) -> int:
    overrides = [*(set or ()), *[f"format={format}"] * bool(format)]
    result = run_config(config, overrides=overrides, out=out, resume=resume, shard=shard)
    print(result)
    if shard and not result.complete:  # a shard's claims wait for the others
        return 0 if all(result.verification.values()) else 1
    return 0 if result.ok else 1
