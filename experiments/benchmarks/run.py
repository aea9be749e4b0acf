"""The benchmark: `python experiments/benchmarks/run.py [JOB ...]`. It needs Linux.

Results are merged into results.json. `--publish` then rewrites the table and chart in docs/.
"""

import argparse
import json
from pathlib import Path

import autodiff
import fits
import formulas
import inference
import levels
import other_models
import paths
import publish
import simulation
from harness import measure

JOBS = fits.JOBS | other_models.JOBS | formulas.JOBS | inference.JOBS | simulation.JOBS
JOBS |= paths.JOBS | levels.JOBS | autodiff.JOBS
RESULTS = Path(__file__).with_name("results.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(JOBS)}")
    parser.add_argument("--publish", action="store_true")
    parser.add_argument("--fastest", action="store_true", help="skip peers that were slower before")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"unknown jobs: {', '.join(sorted(unknown))}")
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    chosen = arguments.jobs or list(JOBS)
    for name in chosen:
        job = JOBS[name]
        print(job.title, flush=True)
        earlier = results.get(name, {}).get("contenders") if arguments.fastest else None
        results[name] = {"title": job.title, "goal": job.goal, "contenders": measure(job, earlier)}
        results = {name: results[name] for name in JOBS if name in results}
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    print(publish.table([results[name] for name in chosen]))
    if arguments.publish:
        publish.to_docs(list(results.values()))


if __name__ == "__main__":
    main()
