"""The usual mistakes in a derivation. Each test yields a finding if it fits at every probe."""

from collections.abc import Callable, Iterator
from itertools import permutations

import numpy as np

from jaxlogit.verification.candidate import RTOL, Candidate, Comparison
from jaxlogit.verification.evidence import FIT_RTOL, Evidence, is_close, least_squares
from jaxlogit.verification.label_mistakes import ignored_argument, other_label_coding
from jaxlogit.verification.probes import MODERATE_SCORE


def explain_mistake(candidate: Candidate, comparisons: list[Comparison]) -> str | None:
    """Return the first known mistake that fits, as the rest of a sentence on "Your gradient"."""
    hypotheses = (
        _constant_factor,
        _negated_coefficients,
        other_label_coding,
        _swapped_axes,
        _missing_blocks,
        _other_order,
        _partial_factor,
        _extra_term,
        _row_weights,
        ignored_argument,
    )
    moderate = [each for each in comparisons if each.probe.score <= MODERATE_SCORE]
    # The simplest hypothesis wins, even if a second mistake or lost digits spoil the large scores.
    subsets = [
        Evidence(candidate, chosen)
        for chosen in (comparisons, moderate)
        if len(chosen) >= 4 and not all(each.agrees for each in chosen)
    ]
    findings = (found for test in hypotheses for evidence in subsets for found in test(evidence))
    return next(findings, None)


def _constant_factor(e: Evidence) -> Iterator[str]:
    """A result that is 0, a multiple of the true one, or the same everywhere."""
    if not e.got.any():
        yield "is always 0."
    if (a := e.fit_factor(e.got, e.truth)) and not is_close(a, 1):
        yield f"is {e.describe_factor(a)}"
    if (e.got == e.got[0]).all() and e.fit_factor(e.truth, e.truth[:1] + 0 * e.truth) is None:
        hint = " In a logistic model, each row has the weight p (1 - p)." if e.order == 2 else ""
        yield f"is the same at every w, but the true one is not.{hint}"


def _negated_coefficients(e: Evidence) -> Iterator[str]:
    """The right formula for the function at -w."""
    if e.order == 2 and e.same_class() is None:
        return  # a binary Hessian is the same at -w
    mirrored = (-1) ** e.order * np.stack([e.function.derivative(-x, e.order) for x in e.x])
    if e.fit_factor(mirrored, e.truth) is None and (a := e.fit_factor(e.got, mirrored)):
        yield (
            "belongs to the function at -w. For a likelihood that is the other label's "
            f"probability, as in 1 / (1 + e^(y w.x)), and fitting it returns -w."
            f"{e.further_factor(a)}"
        )


def _swapped_axes(e: Evidence) -> Iterator[str]:
    """The right numbers for a matrix of coefficients, with the class and feature axes swapped."""
    if e.order == 0 or len(e.function.shape) != 2:
        return
    full = e.truth.reshape(len(e.x), *e.function.shape * e.order)
    got = e.got.reshape(len(e.x), -1)
    for axes in list(permutations(range(1, full.ndim)))[1:]:
        undone = got.reshape(full.transpose(0, *axes).shape).transpose(0, *np.argsort(axes) + 1)
        if a := e.fit_factor(undone.reshape(e.got.shape), e.truth):
            names = ("class", "feature") * e.order
            yield (
                f"has its class and feature axes swapped: they run "
                f"({', '.join(names[axis - 1] for axis in axes)}), "
                f"where ({', '.join(names)}) is expected.{e.further_factor(a)}"
            )


def _missing_blocks(e: Evidence) -> Iterator[str]:
    """A Hessian that lacks its cross-class or off-diagonal entries, or has their sign wrong."""
    if e.order < 2:
        return
    within = e.same_class()
    if within is not None:
        if a := e.fit_factor(e.got, e.truth * within):
            yield (
                "has only the within-class blocks: cross-class blocks are missing."
                f"{e.further_factor(a)}"
            )
        if a := e.fit_factor(e.got, e.truth * np.where(within, 1, -1)):
            yield f"has the wrong sign on its cross-class blocks.{e.further_factor(a)}"
    if a := e.fit_factor(e.got, e.truth * np.eye(e.x.shape[1])):
        yield f"has only the diagonal: the off-diagonal entries are missing.{e.further_factor(a)}"


def _other_order(e: Evidence) -> Iterator[str]:
    """The right numbers, for the parameters in another order."""
    if e.order == 0:
        return
    got, truth = (v if e.order == 1 else np.diagonal(v, axis1=1, axis2=2) for v in (e.got, e.truth))
    # Sorting pairs each entry with its true place, up to a factor of either sign.
    got_ranks, true_ranks = (np.argsort(np.abs(v).sum(axis=0), kind="stable") for v in (got, truth))
    source = got_ranks[np.argsort(true_ranks)]
    restored = e.got[:, source] if e.order == 1 else e.got[:, source][:, :, source]
    if (source == np.sort(source)).all() or not (a := e.fit_factor(restored, e.truth)):
        return
    starts = [places.min(initial=len(source)) for places in e.function.split(source)]
    names = e.function.leaf_names
    if (theirs := [names[leaf] for leaf in np.argsort(starts)]) != names:
        yield (
            f"is in another order: it runs ({', '.join(theirs)}), where ({', '.join(names)}) is "
            f"expected. JAX flattens a dict by its sorted keys.{e.further_factor(a)}"
        )
    moved = int(np.flatnonzero(source != np.arange(len(source)))[0])
    yield (
        f"is in another order: the entry for {e.function.name_entries([moved])[0]} is at position "
        f"{source[moved]}, where {moved} is expected.{e.further_factor(a)}"
    )


def _partial_factor(e: Evidence) -> Iterator[str]:
    """A factor on some parameters alone, as when a bias is averaged and the weights are summed."""
    if e.order == 0:
        return
    got, truth = e.got / e.scale, e.truth / e.scale
    factors, nonzero = least_squares(got, truth, axis=0), np.abs(truth).max(axis=0) > FIT_RTOL
    if not nonzero.any() or not e.are_equal(e.got, factors * e.truth):
        return
    # The factor of the entries that count as right: 1 or -1 if any has it, or else the median.
    values = np.sort(factors[nonzero])
    rest = next((a for a in (1, -1) if np.isclose(values, a).any()), values[len(values) // 2])
    wrong = nonzero & ~np.isclose(factors, rest, rtol=1e-6, atol=0)
    if not rest or not wrong.any() or not np.allclose(factors[wrong], factors[wrong][0], 1e-6, 0):
        return
    if e.order == 1 or wrong.diagonal().any():
        names = e.function.name_entries(np.flatnonzero(wrong if e.order == 1 else wrong.diagonal()))
        where = f"for {_first_names(names)}"
    else:
        names = e.function.name_entries(wrong.nonzero()[0])
        where = f"off the diagonal, in the rows for {_first_names(names)}"
    ratio = factors[wrong][0] / rest
    size = e.describe_factor(ratio) if ratio else "always 0."
    yield f"is wrong only {where}, where it is {size}{e.further_factor(rest)}"


def _first_names(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _extra_term(e: Evidence) -> Iterator[str]:
    """A ridge or lasso penalty, or a constant, that only one side has."""
    ridge, lasso = "a forgotten or extra ridge penalty", "a forgotten or extra lasso penalty"
    constant = (np.ones_like(e.got), "a constant", "a forgotten or extra term")
    if e.order == 0:
        terms = [
            ((size(e.x[:, part])).sum(axis=1), name.format(label), cause)
            for size, name, cause in ((np.square, "|{}|^2", ridge), (np.abs, "sum |{}|", lasso))
            for part, label in ((np.s_[:], "w"), (np.s_[1:], "w[1:]"), (np.s_[:-1], "w[:-1]"))
        ]
    elif e.order == 1:
        terms = [(e.x, "w", ridge), (np.sign(e.x), "sign(w)", lasso)]
    else:
        terms = [(e.ridge_term(), "the identity", ridge)]
    for term, name, cause in [*terms, constant]:
        # Trying a = 1 first keeps a faint term from being read as a factor.
        exact = e.fit_factor(e.got - e.truth + e.scale, e.scale, term)
        a = 1.0 if exact and abs(exact - 1) <= FIT_RTOL else e.fit_factor(e.got, e.truth, term)
        if not a:
            continue
        extra = (e.got - a * e.truth) / e.scale
        b = np.atleast_1d(least_squares(extra, term / e.scale, axis=0))
        seen = np.atleast_1d(np.abs(extra).max(axis=0) > RTOL * max(1, abs(a)))
        if not seen.any():
            continue
        amount = " to ".join(dict.fromkeys(f"{v:.3g}" for v in (b[seen].min(), b[seen].max())))
        count = np.atleast_1d(term.any(axis=0)).sum()
        where = f", in {seen.sum()} of {count} entries" if seen.sum() < count else ""
        shape = name if term is constant[0] else f"proportional to {name}"
        yield f"has {cause}: the difference is {shape} (by {amount}{where}).{e.further_factor(a)}"


def _row_weights(e: Evidence) -> Iterator[str]:
    """p or p^2 in place of p (1 - p), told from the way that the Hessian changes with w."""
    if e.order < 2:
        return
    if (within := e.same_class()) is not None:
        yield from _class_weights(e, within)
        return

    def at_minus_w(f: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.stack([f(-x) for x in e.x])

    opposite, ones = at_minus_w(e.candidate), np.ones_like(e.got)
    even = e.fit_factor(at_minus_w(lambda x: e.function.derivative(x, 2)), e.truth)
    if not even or not is_close(even, 1) or e.fit_factor(opposite, e.got) is not None:
        return
    # With q = 1 - p, the weights at w and -w add up to p + q = 1, or p^2 + q^2 = 1 - 2 p q.
    if e.fit_factor(e.got + opposite, 0 * ones, ones) is not None:
        yield "weights each row by p (or 1 - p) in place of p (1 - p)."
    elif a := e.fit_factor(e.got + opposite, e.truth, ones):
        rest = e.further_factor(-a / 2)
        yield f"weights each row by p^2 (or (1 - p)^2) in place of p (1 - p).{rest}"


def _class_weights(e: Evidence, within: np.ndarray) -> Iterator[str]:
    """`_row_weights` for a multinomial Hessian, whose within-class blocks they are in."""
    across = e.fit_factor(e.got * ~within, e.truth * ~within)
    if across is None:
        return
    lead = "is wrong in its within-class blocks"
    rest = e.further_factor(across) if across else " Its cross-class blocks are missing too."
    zero = ~e.x.any(axis=1)
    if zero.any() and e.fit_factor(e.got * within, e.truth * within) is None:
        # At zero every p is 1/K. Off the diagonal, a ridge does not blur the ratio.
        entries = within & ~np.eye(len(within), dtype=bool)
        got, truth, scale = (v[zero][0][entries] for v in (e.got, e.truth, e.scale))
        ratio = abs(least_squares(got / scale, truth / scale) / (across or 1))
        rows = e.function.shape[0]
        for weight, k in ((w, k) for w in ("p", "p^2") for k in (rows + 1, rows)):
            if is_close(ratio, (k if weight == "p" else 1) / (k - 1)):
                yield f"{lead}, as with {weight} in place of p (1 - p).{rest}"
    yield f"{lead}, whose row weights should be p (1 - p).{rest}"
