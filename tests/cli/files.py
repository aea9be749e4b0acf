"""A small study as a CSV file, and the command line run in this process."""

import numpy as np
import pandas as pd

from jaxlogit.cli import main


def study(path, seed=0, n=100, labels=("no", "yes"), **csv):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"dose": rng.normal(size=n).round(3), "arm": rng.choice(["a", "b"], n)})
    score = 2 * frame["dose"] + (frame["arm"] == "b")
    scores = np.outer(score, range(len(labels))) + rng.gumbel(size=(n, len(labels)))
    frame["cured"] = np.array(labels)[scores.argmax(axis=1)]
    frame.to_csv(path, index=False, **csv)
    return frame


def command(capsys, *arguments):
    """The exit status, standard output and standard error."""
    return main(list(map(str, arguments))), *capsys.readouterr()
