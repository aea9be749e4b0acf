"""A study in unequal files. The first lacks a class, and only the last has one of the levels."""

import numpy as np
import pandas as pd


def study():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(50, 2, 600), "b": rng.normal(size=600)}).round(3)
    frame["site"] = [*rng.choice(["north", "south"], 540), *["late"] * 60]
    frame["y"] = (rng.logistic(size=600) < (frame.a - 50) / 2 - frame.b).astype(int)
    frame.loc[:39, "y"] = 0
    frame["kind"] = np.where(frame.y, rng.choice(["p", "q"], 600), "r")
    frame["rare"] = ((frame.y == 1) & (frame.index > 580)).astype(int)
    return frame.assign(w=np.linspace(1, 9, 600).round(2), n=rng.integers(0, 4, 600))


def study_in_parts(folder):
    frame = study()
    for j, part in enumerate([frame[:40], frame[40:250], frame[250:]]):
        part.to_csv(folder / f"part{j}.csv", index=False)
    return frame
