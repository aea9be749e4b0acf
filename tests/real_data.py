"""Public data that statsmodels bundles, with the columns that the answers from R use."""

from functools import cache

import numpy as np
import statsmodels.api as sm


@cache
def real(name):
    table = getattr(sm.datasets, name).load_pandas().data
    match name:
        case "fair":
            more = {"affair": 1 * (table.affairs > 0), "kids": 1 * (table.children > 0)}
            return table.astype({"religious": int}).assign(**more, w=1 + table.index % 3)
        case "anes96":
            party = np.select([table.PID < 2, table.PID < 5], ["dem", "ind"], "rep")
            return table.astype({"vote": int, "selfLR": int}).assign(party=party)
        case "star98":
            return table.assign(n=table.NABOVE + table.NBELOW)
    return table
