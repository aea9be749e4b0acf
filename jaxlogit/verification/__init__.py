"""Checking hand-derived derivatives against autodiff, and autodiff against finite differences.

A candidate is a user's value, gradient or Hessian: a derivative of order 0, 1 or 2. A probe is a
point at which it is compared. `verify.check` goes through these steps:

1. `targets` and `likelihood` make what was given a function of one flat vector (`function`).
2. `reference` takes autodiff at the `probes`, and keeps what finite differences do not contradict.
3. `candidate` compares each candidate with that, allowing for rounding.
4. `arguments` repeats the comparison at other values of the remaining arguments (`domains`).
5. `diagnosis` puts any difference into words, by fitting the usual `mistakes` to it.
"""
