"""Every public name is documented, and its examples run."""

import doctest
import inspect
from importlib import import_module

import pytest

import jaxlogit as jl
from jaxlogit import cli
from jaxlogit.docstrings import SHARED, entries, meaning, sections
from jaxlogit.options import KEYWORDS


def defined_in(module):
    return {
        f"{module.__name__.removeprefix('jaxlogit.')}.{name}": each
        for name, each in vars(module).items()
        if getattr(each, "__module__", None) == module.__name__ and name[0] != "_"
    }


def members(cls):
    """Its public methods and properties, but for those that it inherits from other libraries."""
    return {
        f"{cls.__name__}.{name}": each
        for base in reversed(cls.__mro__)
        for name, each in vars(base).items()
        if name[0] != "_"
        and (inspect.isfunction(each) or isinstance(each, property))
        and getattr(each, "fget", each).__module__.startswith("jaxlogit")
    }


NAMES = {name: getattr(jl, name) for name in jl.__all__ if not inspect.ismodule(getattr(jl, name))}
NAMES |= defined_in(jl.likelihoods) | defined_in(jl.closed_form)
RESULTS = [
    getattr(import_module(f"jaxlogit.{module}"), name)
    for module, name in [
        ("inference.bootstrap", "Bootstrap"),
        ("inference.likelihood_ratio", "LRTest"),
        ("inference.validation", "Validation"),
        ("inference.wald", "ChiSquareTest"),
        ("models.effects", "Margins"),
        ("models.effects", "Predictions"),
        ("solvers.loop", "Trace"),
        ("verification.verify", "Report"),
    ]
]
CLASSES = [*filter(inspect.isclass, NAMES.values()), *RESULTS]
PUBLIC = NAMES | {cls.__name__: cls for cls in RESULTS}
PUBLIC |= {name: each for cls in CLASSES for name, each in members(cls).items()}
# Other modules call these, and users have no need to.
PLUMBING = {
    *("Fit.design_proba", "Fit.design_scores", "Fit.warn_of_inestimable", "Fit.without_rows"),
    *("Experiment.fill", "Experiment.judge_claims", "Likelihood.starting_params"),
}
FUNCTIONS = {
    name: each
    for name, each in PUBLIC.items()
    if callable(each) and not inspect.isclass(each) and name not in PLUMBING
}


def described(thing, *titles):
    """The names that have an entry, with a text, under any of these headings."""
    parts = sections(thing.__doc__)
    found = entries("\n".join(parts.get(title, "") for title in titles))
    return {name for name, entry in found.items() if "\n" in entry}


def test_every_public_name_has_a_docstring_of_its_own():
    docstrings = {name: each.__doc__ or "" for name, each in PUBLIC.items()}
    generated = [name for name, text in docstrings.items() if text.startswith(f"{name}(")]
    assert [name for name, text in docstrings.items() if not text] + generated == []


def test_functions_describe_their_parameters_and_results():
    faults = []
    for name, function in FUNCTIONS.items():
        signature = inspect.signature(function)
        parameters = set(list(signature.parameters)[name not in NAMES :])
        faults += [(name, each) for each in parameters ^ described(function, "Parameters")]
        parts = sections(function.__doc__)
        if parameters and signature.return_annotation is not None and "Returns" not in parts:
            faults.append((name, "Returns"))
        if name in NAMES and "Examples" not in parts:
            faults.append((name, "Examples"))
    assert faults == []


def test_classes_describe_their_attributes():
    faults = []
    for cls in CLASSES:
        bases = [base for base in cls.__mro__ if base.__module__.startswith("jaxlogit")]
        known = set().union(*(described(base, "Parameters", "Attributes") for base in bases))
        fields = {name for base in bases for name in inspect.get_annotations(base)}
        faults += [(cls.__name__, name) for name in fields - known if name[0] != "_"]
    assert faults == []


def test_one_text_explains_a_keyword_in_python_and_on_the_command_line(capsys):
    assert set(KEYWORDS) <= set(SHARED)
    cli.main(["fit", "--help"])
    for text in (capsys.readouterr().out, jl.fit.__doc__, jl.LogitClassifier.__doc__):
        assert meaning("l1_ratio") in " ".join(text.split())


def run_examples(name, thing, namespace):
    examples = doctest.DocTestParser().get_doctest(thing.__doc__, namespace, name, None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert runner.run(examples, clear_globs=False).failed == 0
    return examples.globs


@pytest.fixture(scope="module")
def namespace():
    return run_examples("jaxlogit", jl, {"__name__": "example"})


@pytest.mark.parametrize("name", [name for name, x in PUBLIC.items() if ">>>" in (x.__doc__ or "")])
def test_examples_run(name, namespace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(name, PUBLIC[name], namespace)
