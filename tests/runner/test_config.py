import tomllib

import pytest
import tomli_w

import jaxlogit as jl
from jaxlogit.options import DataOptions
from jaxlogit.runner.config import read_config, shipped
from jaxlogit.runner.plan import make_plan

RACE = """
seeds = 5
[data]
name = "breast_cancer"
scale = true
[model]
penalty = 1e-3
[grid]
learning_rate = { log = [1e-3, 1e3], count = 13 }
[solvers]
gradient = { solver = "gradient" }
adam = { optax = "adam", batch_size = 32 }
newton = { solver = "newton" }
[[expect]]
metric = "gap"
where = { solver = "newton" }
below = 1e-10
"""


def plan_of(*overrides):
    return make_plan(*read_config(tomllib.loads(RACE), overrides)[:2])


def config_of(*overrides):
    return read_config(tomllib.loads(RACE), overrides)[0]


def test_a_grid_key_goes_only_to_the_solvers_that_take_it():
    plan = plan_of("grid.b1=[0.8, 0.9]", "grid.model.penalty=[0.1, 1]")
    taken = {each.name: list(each.grid) for each in plan.solvers}
    assert taken == {"gradient": ["learning_rate"], "adam": ["learning_rate", "b1"], "newton": []}
    assert [case.options.penalty for case in plan.models] == [0.1, 1]
    assert len(plan.runs) == 2 * (13 + 26 * 5 + 1)  # only minibatches depend on the seed
    assert config_of().grid["learning_rate"][::6] == [1e-3, 1, 1e3]


def test_a_solver_keeps_its_own_setting():
    assert plan_of("solvers.gradient.learning_rate=0.5").solvers[0].grid == {}


def test_a_span_of_counts_is_rounded():
    config = config_of("grid.max_steps={ log = [10, 100], count = 3 }")
    assert config.grid["max_steps"] == [10, 32, 100]


def test_an_override_that_the_grid_would_replace_is_refused():
    with pytest.raises(ValueError, match=r"Set grid\.n to a list"):
        read_config("firth_bias", ["data.n=500"])


def test_paths_set_on_a_shipped_config_are_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("answer = 42")
    assert read_config("optimisers")[1].get("own.py:answer", "model.likelihood") == 42


def test_overrides_are_toml_or_else_text():
    data = config_of("data.positive=no", "data.name=iris", "data.scale=false").data
    assert (data.positive, data.name, data.scale) == ("no", "iris", False)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.wieghts=w", "data: Unknown key 'wieghts'. Did you mean 'weights'"),
        ("sedes=3", "Did you mean 'seeds'"),
        ("model.intercept=false", r"belongs in \[data\]"),
        ("model.penalty=high", "model.penalty: .*number, not 'high'"),
        ("model.l1_ratio=half", "\nl1_ratio: The mix of the penalty"),
        ("summary.cov=robust", "\ncov: Model-based or robust"),
        ("data.scale=3", "not 3.$"),
        ("model.penalty=true", "model.penalty: .*number"),
        ("model.penalty=-1", "penalty must be"),
        ("model.penalty=nan", "finite"),
        ("model.likelihood=zeroone", "Did you mean 'zero_one'"),
        ("model.likelihood=absent.py:f", "absent.py"),
        ("model={ firth = true }", r"Leave out \[solvers\]"),
        ("data.file=a.csv", "exactly one of"),
        ("data.groups=mean_area", "solvers.gradient: With groups, only"),
        ("data.n=10", "n is for a generator"),
        ("seeds=0", "seeds"),
        ("seeds=100000", "the limit is 100,000"),
        ("seeds.count=2", "not a table"),
        ("seeds", "key=value"),
        ("grid.penality=[1]", "Did you mean 'penalty'"),
        ("grid.penalty=[1, -1]", "penalty must be"),
        ("grid.penalty=1", "list of values"),
        ("grid.learning_rate=[0.1, -1]", "learning_rate must be"),
        ("grid.learning_rate.count=1000000000000", "count"),
        ("grid.learning_rate.log=[0, 1]", "greater than 0"),
        ("solvers={ newton = { solver = 'newton' } }", "No solver"),
        ("grid={}", "needs a learning_rate"),
        ("solvers.adam.optax=apply_updates", "not an Optax optimiser"),
        ("solvers.adam.b3=0.5", "Unknown key 'b3'"),
        ("solvers.adam.b1=big", "b1 cannot be 'big'"),
        ("solvers.newton.batch_size=3", "solvers.newton: batch_size is for"),
        ("expect=[{ metric = 'gaps', below = 1 }]", "Did you mean 'gap'"),
        ("expect=[{ metric = 'auc', below = 1 }]", "needs data.holdout"),
        ("expect=[{ metric = 'bias', below = 1 }]", "needs data.generator"),
        ("expect=[{ metric = 'gap' }]", r"expect\[1\]: Give below"),
        ("expect=[{ below = 1 }]", r"expect\[1\].metric: It is required"),
        ("evaluate={}", "needs held-out rows"),
        ("data.target=targte", "targte"),
    ],
)
def test_a_bad_config_is_refused_and_leaves_nothing(override, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        jl.run(tomllib.loads(RACE), overrides=[override], out=tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["[data", "a = " + "[" * 5000])
def test_a_file_that_is_not_toml_is_named(text, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=r"bad\.toml is not valid TOML"):
        jl.run(tmp_path / "bad.toml")


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'quickstart'"):
        jl.run("quikstart")


@pytest.mark.parametrize("name", shipped())
def test_shipped_configs_are_valid_and_resolve_to_themselves(name):
    config, code, _ = read_config(name)
    plan = make_plan(config, code)
    again, *_ = read_config(tomllib.loads(tomli_w.dumps(config.to_toml())))
    assert again.to_toml() == config.to_toml()
    assert len(make_plan(again, code).runs) == len(plan.runs)
    assert config.expect


@pytest.mark.parametrize(
    "text",
    [
        "a." * 40_000 + "a = 1",
        "[" + '"a b" . ' * 5000 + "a]",
        "a = " + "{a = " * 5000 + "1" + "}" * 5000,
        "a = " + "[" * 30 + "]" * 30,
    ],
    ids=["key", "table", "inline", "list"],
)
def test_deep_nesting_is_refused(text, tmp_path):
    (path := tmp_path / "deep.toml").write_text(text)
    with pytest.raises(ValueError, match="nested too deep"):
        read_config(path)


def test_deep_nesting_is_refused_in_an_override_and_in_a_mapping():
    with pytest.raises(ValueError, match="nested too deep"):
        plan_of("grid." * 5000 + "n=1")
    endless = {}
    endless["data"] = endless
    with pytest.raises(ValueError, match="nested too deep"):
        read_config(endless)


def test_the_keywords_for_data_are_keys():
    settings = 'class_weight={ "1" = 3 }', "skip=[1, 2]", "header=false", "trials=4", "na_values=[]"
    data = read_config(tomllib.loads(RACE), [f"data.{each}" for each in settings])[0].data
    options = DataOptions(**data.keywords(DataOptions))
    assert (options.class_weight, options.skip, options.header) == ({"1": 3}, [1, 2], False)
    assert (options.trials, options.na_values) == (4, ())
