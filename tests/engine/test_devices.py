import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.packed import Packed
from jaxlogit.engine.sources.source import Source, slices


def test_sharded_rows_give_the_fit_of_one_device():
    command = [sys.executable, "-m", "tests.engine.on_devices"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("width", [1, 10, 128])
def test_an_accelerator_is_not_sent_a_huge_window_for_few_rows(width, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    columns = partial(slices, [np.ones(200), None, None])
    source = Source(np.ones((200, width)), columns, Frame(np.zeros(width)))
    assert Packed.of(source, 2**18).cells[:, 1 : 1 + width].nbytes <= 2**21
    assert source._window(0).flat.nbytes <= 2**24 + 64
