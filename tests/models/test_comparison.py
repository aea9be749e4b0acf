import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import jaxlogit as jl
from tests.samples import binary, multinomial, two_groups

TIMES = "\N{MULTIPLICATION SIGN}"


@pytest.fixture(scope="module")
def data():
    X, y = binary()
    columns = {"age": X[:, 0], "pay": 1e5 * X[:, 1], "race": np.arange(700) % 3 + 1}
    return pd.DataFrame(columns).assign(y=y)


def test_a_cell_holds_the_odds_ratio_and_its_interval():
    table = jl.table(jl.fit(*two_groups()), exponentiate=True).table
    reach = 1.959964 * np.sqrt(1 / 30 + 1 / 70 + 1 / 60 + 1 / 40)
    expected = f"3.50 ({3.5 / np.exp(reach):.2f}, {3.5 * np.exp(reach):.2f})"
    assert table.to_numpy().tolist()[1:4] == [
        ["x0", expected, "<0.001"],
        ["Rows", "200", ""],
        ["Events", "90", ""],
    ]


def test_models_line_up_under_readable_labels(data):
    small = jl.fit(data, "y ~ C(race, contr.treatment(2)) + age:C(race, contr.treatment(2)) + age")
    large = jl.fit(data, "y ~ C(race) * age + I(age**2) + I(2 * age)")
    table = jl.table([small, large], labels={"race": "Race"}).table.set_index("Term")
    terms = ["Intercept", "Race: 2", "Race: 1", "Race: 3", "age", "age^2", "2 * age"]
    assert list(table.index[:7]) == terms
    assert (table["Model 1"]["Race: 2"], table["Model 2"]["Race: 1"]) == ("Reference",) * 2
    assert (table["Model 1"]["age^2"], table["Model 2"]["2 * age"]) == ("", "Not estimated")
    (shared,) = [label for label in table.index if TIMES in label and "Race: 3" in label]
    assert table.loc[shared].all()


def test_a_small_effect_keeps_its_digits(data):
    fit = jl.fit(data, "y ~ age + pay")
    row = fit.summary().odds_ratios.iloc[2, 1:].to_numpy(float)
    cell = jl.table([fit], exponentiate=True).table.iloc[2, 1]
    printed = np.array(re.findall(r"[\d.]+", cell), float)
    np.testing.assert_allclose(printed - 1, row - 1, atol=0.05 * (row[2] - row[1]))
    assert not re.search(r"1\.0000\b", str(fit.summary()) + str(fit.margins(scale="ratio")))


def test_classes_cuts_trials_and_a_loaded_model(tmp_path):
    X, y = multinomial()
    jl.fit(X, y).save(path := tmp_path / "model.json")
    assert list(jl.table(jl.load(path)).table.Class[:10]) == ["0"] * 5 + ["1"] * 5
    ordinal = jl.fit(X, y, likelihood="ordinal")
    cell = jl.table(ordinal, exponentiate=True).table.set_index("Term").iloc[:, 0]["0|1"]
    assert float(cell.split()[0]) == pytest.approx(ordinal.params["cuts"][0], abs=0.005)
    sizes = jl.table(jl.fit([0, 1], [30, 60], trials=100)).table.iloc[2:5, :2]
    assert sizes.to_numpy().tolist() == [["Rows", "2"], ["Observations", "200"], ["Events", "90"]]
    weighted = jl.table(jl.fit(*binary(), weights=1 + X[:, 0] ** 2))
    assert "HC0" in str(weighted)
    assert list(weighted.table.Term[-2:]) == ["Rows", "Events"]


class Texts(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.mark.parametrize("name", ["<b>a|b</b> &amp; *c* [d](e) `f`", r"\input{g} $h_1^2$ 5% #~"])
def test_users_text_stays_text_in_every_export(name):
    X, y = binary()
    fit = jl.fit(pd.DataFrame({name: X[:, 0], "g": np.where(X[:, 1] > 0, name, "!"), "y": y}), "y")
    plain = {"div", "p", "br", "table", "thead", "tbody", "tr", "th", "td"}
    tables = [fit.summary(), fit.anova(), fit.margins(by="g"), fit.predictions(at={name: 0})]
    for table in [*tables, jl.table({name: fit})]:
        markdown = MarkdownIt().enable("table").render(table.to_markdown())
        for page in (Texts(table.to_html()), Texts(markdown)):
            assert name in page.texts
            assert page.tags <= plain
        latex = re.sub(r"\\[&%$#_{}\\]", "", table.to_latex())
        assert not re.search(r"\\input|[%$#_^~<>|]", latex)
        assert len({line.count("&") for line in latex.splitlines() if "&" in line}) == 1


def test_latex_sets_as_mathematics_the_signs_that_would_stop_it(data):
    label = "λΔ ≥ 5 m⁴, CO₂"
    latex = jl.table(jl.fit(data, "y ~ age"), labels={"age": label}).to_latex()
    assert r"$\lambda$$\Delta$ $\geq$ 5 m$^4$, CO$_2$" in latex


def test_the_notes_name_all_models_before_what_they_share(data):
    notes = jl.table([jl.fit(data, f"{y} ~ age") for y in ("y", "race")]).notes
    assert [note[:8] for note in notes[1:4]] == ["Model 1:", "Model 2:", "Maximum "]


def test_mistakes_are_named(data):
    fit = jl.fit(data, "y ~ age")
    with pytest.raises(ValueError, match="takes a fit"):
        jl.table([fit.summary()])
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        jl.table(fit, labels={"agee": "Age"})
