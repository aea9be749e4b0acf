"""Seeded benchmark data: correlated columns on mixed scales, some skewed and some dummies."""

import gzip
from pathlib import Path

import numpy as np
from scipy.special import expit

# From Debian's dataset-fashion-mnist package; the data are Zalando Research's.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def columns(rng, n, d, correlation=0.5):
    X = rng.standard_normal((d, n))
    for j in range(1, d):
        X[j] = correlation * X[j - 1] + (1 - correlation**2) ** 0.5 * X[j]
    X[1::5] = np.exp(0.7 * X[1::5])
    X = (X + rng.normal(size=(d, 1))) * 10 ** rng.uniform(-1, 2, (d, 1))
    X[3::5] = X[3::5] > np.quantile(X[3::5, :5000], 0.8, axis=1, keepdims=True)
    return np.ascontiguousarray(X.T)


def scores(rng, X, classes=1, active=None):
    """With a spread of about 1.5, from all columns or from `active` of them."""
    d = X.shape[1]
    effects = rng.normal(size=(d, classes)) * (rng.permutation(d) < (active or d))[:, None]
    z = X @ (effects / np.maximum(X[:20_000].std(axis=0), 0.1)[:, None])
    return 1.5 * (z - z.mean(axis=0)) / z.std(axis=0)


def binary(n, d, seed=0, active=None, correlation=0.5):
    rng = np.random.default_rng(seed)
    X = columns(rng, n, d, correlation)
    return {"X": X, "y": 1 * (rng.random(n) < expit(scores(rng, X, 1, active)[:, 0] - 0.7))}


def multinomial(n, d, classes, seed=0):
    rng = np.random.default_rng(seed)
    X = columns(rng, n, d)
    z = scores(rng, X, classes) + rng.normal(0, 0.5, classes)
    return {"X": X, "y": (z + rng.gumbel(size=z.shape)).argmax(axis=1)}


def ordinal(n, d, classes, seed=0):
    rng = np.random.default_rng(seed)
    X = columns(rng, n, d)
    z, shares = scores(rng, X)[:, 0] + rng.logistic(size=n), rng.dirichlet(np.full(classes, 3))
    return {"X": X, "y": np.digitize(z, np.quantile(z, shares.cumsum()[:-1]))}


def matched(sets, size, d, positives=1, seed=0):
    """Each set's positive rows are those of highest utility, from 1 to `positives` of them."""
    rng = np.random.default_rng(seed)
    X = columns(rng, sets * size, d)
    utility = scores(rng, X).reshape(sets, size) + rng.gumbel(size=(sets, size))
    y = (-utility).argsort().argsort() <= rng.integers(positives, size=(sets, 1))
    return {"X": X, "y": 1 * y.ravel(), "groups": np.arange(sets).repeat(size)}


def awkward(n, d, seed=0):
    """Sorted by label, with heavy tails and dummies that about 30 rows have."""
    rng = np.random.default_rng(seed)
    X = columns(rng, n, d)
    X[:, 0::10] = rng.standard_t(2, X[:, 0::10].shape)
    X[:, 8::10] = rng.random(X[:, 8::10].shape) < 30 / n
    z = scores(rng, np.where(np.arange(d) % 10 == 8, 0, X))[:, 0]
    y = 1 * (rng.random(n) < expit(z - 0.7))
    order = np.argsort(y, kind="stable")
    return {"X": X[order], "y": y[order]}


def fashion_mnist(rows=60_000):
    def read(name, header):
        packed = (FASHION_MNIST / f"train-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    images, labels = read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)
    return {"X": images[:rows] / 255, "y": labels[:rows] + 0}
