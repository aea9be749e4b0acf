"""Batches and processes must learn what one table in memory would."""

import json
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jaxlogit.data import memory
from jaxlogit.data.files import spill
from jaxlogit.data.load import load
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions
from tests.data.loading import loaded, sample_frame, written

FORMULA = "y ~ poly(a, 2) + bs(b, df=5) + ns(a, 3) + g * scale(a) + C(k)"
TIGHT = {"memory_limit": "10kB"}
FRAME = sample_frame(900).sort_values(["y", "g"], ignore_index=True)
FRAME.loc[899, ["g", "y"]] = ["teal", 2]
FRAME.loc[::50, "a"] = np.nan


def write_parts(folder, suffix):
    paths = [folder / f"{j}.{suffix}" for j in range(3)]
    for path, part in zip(paths, (FRAME[:100], FRAME[100:100], FRAME[100:]), strict=True):
        getattr(part, f"to_{suffix}")(path, index=False)
    return paths


def on_processes(shares, target, **options):
    """Load each share on a thread. Returns each one's (encoding, X, y), or its error."""
    barrier, posts = threading.Barrier(len(shares), timeout=20), [None] * len(shares)

    def work(rank):
        def gather(value):
            posts[rank] = json.dumps(value)
            barrier.wait()
            values = [json.loads(post) for post in posts]
            barrier.wait()
            return values

        labels = target if isinstance(target, str) else target[rank]
        try:
            with load(shares[rank], labels, DataOptions(**options), gather=gather) as dataset:
                return dataset.encoding, dataset.X[:], dataset.y[:]
        except DataError as error:
            return error

    with ThreadPoolExecutor(len(shares)) as pool:
        return list(pool.map(work, range(len(shares))))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("target", [FORMULA, "y", "y ~ a + b"])
def test_a_stream_equals_the_table_in_memory(suffix, target, tmp_path):
    options = {"missing": "drop", "weights": np.arange(900.0) + 1}
    want, paths = loaded(FRAME, target, **options), write_parts(tmp_path, suffix)
    np.testing.assert_allclose(loaded(paths, target, **options).X, want.X, atol=1e-12)
    with load(paths, target, DataOptions(**options, **TIGHT)) as got:
        assert got.streamed
        assert (got.encoding.terms, got.n_dropped) == (want.encoding.terms, 18)
        with ThreadPoolExecutor(4) as pool:
            blocks = list(pool.map(lambda start: got.X[start : start + 7], range(0, 900, 7)))
        np.testing.assert_allclose(np.concatenate(blocks), want.X, atol=1e-12)
        np.testing.assert_array_equal(got.y[:], want.y)
        np.testing.assert_array_equal(got.weights[:], want.weights)


@pytest.mark.parametrize("options", [{}, TIGHT])
def test_the_last_row_can_change_the_kind_of_a_column(options, tmp_path):
    path = written(tmp_path, "code,region,y\n" + "007,NA,0\n7,NA,1\n" * 600 + "X9,EU,1\n")
    with pytest.raises(DataError, match="'X9' in line 1202"):
        loaded(path, "y", **options)
    variables = loaded(path, "y ~ C(code) + region", na_values=[], **options).encoding.variables
    assert variables == {"code": ("007", "7", "X9"), "region": ("EU", "NA")}
    path = written(tmp_path, "code,y\n" + "007,0\n" * 600 + "a,1\n" * 700)
    assert loaded(path, "y", **options).encoding.variables == {"code": ("007", "a")}


def test_temporary_files_have_no_name_and_are_closed(tmp_path, monkeypatch):
    paths, opened, make = write_parts(tmp_path, "csv"), [], tempfile.TemporaryFile

    def record(**keywords):
        opened.append(make(**keywords | {"dir": tmp_path}))
        assert sorted(tmp_path.iterdir()) == paths
        return opened[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", record)
    with pytest.raises(KeyboardInterrupt), load(paths, "y ~ b", DataOptions(**TIGHT)):
        raise KeyboardInterrupt
    with pytest.raises(DataError, match="missing value"):
        loaded(paths, "y ~ a", **TIGHT)
    assert opened
    assert all(file.closed for file in opened)


def test_what_cannot_stream_says_so(tmp_path):
    refusal = pytest.raises(DataError, match=r"memory_limit .* cannot stream")
    with refusal, load(write_parts(tmp_path, "csv"), "y", DataOptions(**TIGHT), stream=False):
        pass


def test_memory_limits(tmp_path, monkeypatch):
    sizes = [memory.memory_limit(size) for size in ("300MB", "1.5 GiB", "2g", 1000, 1e9)]
    assert sizes == [3e8, 1.5 * 2**30, 2e9, 1000, 1e9]
    with pytest.raises(ValueError, match="memory_limit must be"):
        loaded([1, 2], [0, 1], memory_limit="lots")
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    written(tmp_path, "100000000\n", "memory.max")
    assert memory.memory_limit(None) <= 5e7


@pytest.mark.parametrize(
    ("limit", "usage", "cache"),
    [
        ("memory.max", "memory.current", "inactive_file"),
        ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_control_group_counts_all_its_processes_but_no_cached_files(
    limit, usage, cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**10))
    written(tmp_path, "2000000000\n", limit)
    written(tmp_path, "1900000000\n", usage)
    assert memory.available_memory() == 10**8
    written(tmp_path, f"anon 7\n{cache} 500000000\n", "memory.stat")
    assert memory.available_memory() == 6 * 10**8


@pytest.mark.parametrize(("system", "chosen"), [("ext4", "first"), ("tmpfs", "second")])
def test_a_stream_is_not_spilled_into_memory(system, chosen, tmp_path, monkeypatch):
    mounts = []
    for name, kind in ("first", system), ("second", "xfs"):
        (tmp_path / name).mkdir()
        mounts.append(SimpleNamespace(mountpoint=str(tmp_path.resolve() / name), fstype=kind))
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "first"))
    monkeypatch.setattr(spill, "FALLBACK_FOLDER", str(tmp_path / "second"))
    assert spill.temporary_folder() == str(tmp_path / chosen)


@pytest.mark.parametrize("options", [{}, {"trials": 4}, {"class_weight": "balanced"}])
def test_one_fraction_anywhere_makes_all_the_labels_shares(options, tmp_path):
    frame = pd.DataFrame({"y": [0, 1, 1] * 300 + [0.25], "x": np.arange(901)})
    frame.to_csv(path := tmp_path / "shares.csv", index=False)
    want = loaded(frame, "y", **options)
    np.testing.assert_array_equal(want.without_class_weight().y, frame.y)
    with load(path, "y", DataOptions(**options, **TIGHT)) as got:
        assert (got.streamed, got.soft) == (True, want.soft)
        np.testing.assert_allclose(got.y[:], want.y)
    results = on_processes([frame[:900], [], frame[900:]], "y", **options)
    np.testing.assert_allclose(np.concatenate([y for _, _, y in results]), want.y)


@pytest.mark.parametrize("kind", ["frames", "csv", "parquet"])
def test_processes_agree_although_their_shares_differ(kind, tmp_path):
    if kind == "frames":
        shares = [pd.DataFrame(), FRAME[:100], FRAME[:0], FRAME[100:].iloc[:, ::-1]]
    else:
        shares = [[], *write_parts(tmp_path, kind)]
    want = loaded(FRAME, FORMULA, missing="drop")
    encodings, X, y = zip(*on_processes(shares, FORMULA, missing="drop", **TIGHT), strict=True)
    assert all(encoding.to_json() == encodings[0].to_json() for encoding in encodings)
    np.testing.assert_allclose(np.concatenate(X), want.X, atol=1e-12)
    np.testing.assert_array_equal(np.concatenate(y), want.y)


def test_processes_with_arrays_of_one_class_each():
    results = on_processes([np.eye(2), [], np.ones((1, 2))], [["b", "b"], [], ["a"]])
    assert [(X.shape[1], y.tolist()) for _, X, y in results] == [(2, [1, 1]), (2, []), (2, [0])]
    assert all(encoding.classes.tolist() == ["a", "b"] for encoding, _, _ in results)


@pytest.mark.parametrize(
    ("other", "target", "message"),
    [
        ("absent.csv", "y ~ b", "No file matches"),
        (FRAME, "y ~ a", "missing value"),
        (FRAME.drop(columns="b"), "y ~ b", "no column 'b'"),
        (FRAME.assign(b=0), "y ~ log(b)", "is -inf"),
        (FRAME[1:9], "y ~ b", "only one class"),
    ],
)
def test_an_error_on_one_process_is_raised_on_all(other, target, message):
    for error in on_processes([FRAME[1:9], other, []], target):
        assert isinstance(error, DataError)
        assert message in str(error)
