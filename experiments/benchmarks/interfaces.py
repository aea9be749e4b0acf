"""Time every public call as the rows grow: `python experiments/benchmarks/interfaces.py`."""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import datasets
import jax
import numpy as np
import optax
import pandas as pd
from publish import seconds

import jaxlogit as jl

ROWS, COLUMNS = (1_000, 50_000, 500_000), 20
CONFIG = """
data = { file = "data.parquet", target = "y", scale = true }
solvers = { newton = { solver = "newton" }, lbfgs = { solver = "lbfgs" } }
"""


def command(*words):
    return lambda: subprocess.run(
        [sys.executable, "-m", "jaxlogit", *words], check=True, capture_output=True
    )


def calls(X, y):
    """It writes its files into the current folder."""
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    frame.to_csv("data.csv", index=False, float_format="%.6g")
    frame.to_parquet("data.parquet")
    with open("config.toml", "w") as file:
        file.write(CONFIG)
    fit, smaller = jl.fit(X, y), jl.fit(X[:, 1:], y)
    classifier = jl.LogitClassifier().fit(X, y)
    clusters, w = np.arange(len(y)) % 50, np.zeros(COLUMNS)
    scaled = (X - X.mean(0)) / X.std(0)
    on_device = jax.device_put((scaled, y))
    rates = {"learning_rate": np.geomspace(0.01, 1, 8)}
    return {
        "`fit`, array": lambda: jl.fit(X, y),
        "`fit`, formula": lambda: jl.fit(frame, "y ~ . + C(x3):x0"),
        "`fit`, CSV": lambda: jl.fit("data.csv", "y"),
        "`fit`, lasso": lambda: jl.fit(X, y, penalty=1e-3, l1_ratio=1),
        "`fit`, Firth": lambda: jl.fit(X, y, firth=True),
        "`LogitClassifier.fit`": lambda: jl.LogitClassifier().fit(X, y),
        "`LogitClassifier.predict`": lambda: classifier.predict(X),
        "`predict_proba`": lambda: fit.predict_proba(X),
        "`summary`": lambda: fit.summary(level=0.9),
        "`summary`, HC3": lambda: fit.summary(cov="hc3"),
        "`summary`, 50 clusters": lambda: fit.summary(cluster=clusters),
        "`summary`, profiles": lambda: fit.summary(method="profile"),
        "`margins`": fit.margins,
        "`bootstrap`, 100": lambda: fit.bootstrap(100),
        "`lr_test`": lambda: jl.lr_test(smaller, fit),
        "`evaluate`": lambda: fit.evaluate(X, y),
        "`threshold`": lambda: fit.threshold(X, y, precision=0.7),
        "`save` and `load`": lambda: (fit.save("model.json"), jl.load("model.json")),
        "`path`, 50 lassos": lambda: jl.path(X, y, penalties=50, l1_ratio=1),
        "`cross_validate`, 50 x 5": lambda: jl.cross_validate(X, y, penalties=50),
        "`sweep`, 8 x 100 Adam steps": lambda: jl.sweep(
            scaled, y, solver=optax.adam, grid=rates, max_steps=100
        ),
        "`solve`": lambda: jl.solve(*on_device).coef.block_until_ready(),
        "`verify`": lambda: jl.verify(
            jl.likelihoods.zero_one, (w, scaled, y), gradient=jl.closed_form.zero_one_gradient
        ),
        "`jaxlogit fit`, CSV": command("fit", "data.csv", "y", "--save", "saved.json"),
        "`jaxlogit predict`, CSV": command("predict", "saved.json", "data.csv"),
        "`jaxlogit run`, two solvers": command("run", "config.toml"),
    }


def warm_seconds(call):
    """The quickest of a few calls, after one that compiles."""
    call()
    times = []
    while sum(times) < 0.3:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def main():
    table = {}
    for n in ROWS:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for name, call in calls(**datasets.binary(n, COLUMNS)).items():
                table.setdefault(name, []).append(seconds(warm_seconds(call)))
    print("| call |", " | ".join(f"{n:,} rows" for n in ROWS), "|")
    print("|---" * (1 + len(ROWS)) + "|")
    for name, cells in table.items():
        print("|", name, "|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
