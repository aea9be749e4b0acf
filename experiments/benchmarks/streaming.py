"""Peak memory and time of `jaxlogit fit` on designs of 0.4 to 4 GB, under a limit of 300 MB.

python experiments/benchmarks/streaming.py        # needs 13 GB of free space in TMPDIR
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS, FILE_ROWS = 100, 50_000  # 40 MB a file
TRUTH = np.random.default_rng(0).normal(size=COLUMNS) / COLUMNS**0.5


def write(path, seed):
    rng = np.random.default_rng([1, seed])
    X = rng.normal(size=(FILE_ROWS, COLUMNS))
    y = rng.logistic(size=FILE_ROWS) < X @ TRUTH
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(path, use_dictionary=False)


def files_for(gigabytes, folder):
    """A glob of links to as many files as make that size."""
    links = folder / f"{gigabytes}GB"
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir(parents=True)
    for seed in range(round(gigabytes * 1e9 / (8 * COLUMNS * FILE_ROWS))):
        if not (path := folder / f"{seed:04}.parquet").exists():
            write(path, seed)
        (links / path.name).hardlink_to(path)
    return str(links / "*.parquet")


def measure(files, limit):
    command = [sys.executable, "-m", "jaxlogit", "fit", files, "y", "--json"]
    began = time.perf_counter()
    with subprocess.Popen([*command, "--memory-limit", limit], stdout=subprocess.PIPE) as process:
        result = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e6  # Linux counts in KiB
    seconds = time.perf_counter() - began
    error = abs([row["estimate"] for row in result["table"][1:]] - TRUTH).max()
    return (
        f"{result['n_rows']:,} rows, peak {peak:.0f} MB, {seconds:.1f} s, {result['status']} in "
        f"{result['steps']} steps, within {error:.1g} of the true coefficients"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=float, nargs="+", default=[0.4, 1.2, 4], help="in GB")
    parser.add_argument("--memory-limit", default="300MB")
    parser.add_argument("--folder", type=Path, help="keep the files here, for another run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for size in arguments.sizes:
            files = files_for(size, arguments.folder or Path(temporary))
            print(f"{size} GB: {measure(files, arguments.memory_limit)}", flush=True)


if __name__ == "__main__":
    main()
