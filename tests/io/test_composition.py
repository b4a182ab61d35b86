"""Joined and stratified components, against the same models written flat."""

import numpy as np
import pytest

import polyfilter
from polyfilter.errors import InputError
from polyfilter.io.model_file import read_model

DISEASE = """
time = { start = 0, step = 0.5 }
parameters = { N = 1000, Beta = 0.6 }
stocks = { S = "N - I", I = 10 }
variables = { force = "Beta * I / N" }
flows.infection = { from = "S", to = "I", hazard = "force" }
flows.recovery = { from = "I", hazard = 0.2 }
observations = { cases = "poisson(infection)" }
"""
HOSPITAL = """
time = { start = 0, step = 1 }
stocks = { I = 10, H = 0 }
flows.admission = { from = "I", to = "H", hazard = 0.05 }
"""
DEATHS = 'stocks = { D = 0 }\nflows.death = { from = "H", to = "D", hazard = 0.1 }'
AGEING = """
stocks = { child = 0, adult = 0 }
flows.ageing = { from = "child", to = "adult", hazard = 0.03 }
flows.birth = { to = "child", arrivals = "0.01 * adult" }
"""
TRAVEL = """
stocks = { north = 0, south = 0 }
flows.move = { from = "north", to = "south", arrivals = "0.02 * south" }
"""


@pytest.fixture
def write(tmp_path):
    def write_file(text, name="model"):
        (tmp_path / f"{name}.toml").write_text(text)
        return tmp_path / f"{name}.toml"

    parts = {"disease": DISEASE, "hospital": HOSPITAL, "deaths": DEATHS}
    for name, text in (parts | {"ageing": AGEING, "travel": TRAVEL}).items():
        write_file(text, name)
    return write_file


def simulate_means(model):
    result = polyfilter.simulate(model, steps=8, deterministic=True)
    return result.states.merge(result.data).astype(float)


def assert_same_means(actual, expected):
    np.testing.assert_allclose(actual[expected.columns], expected, rtol=1e-10)


def test_join_equals_flat_model_bit_for_bit_and_is_associative(write):
    flat = DISEASE.replace("I = 10 }", "I = 10, H = 0, D = 0 }")
    flat += HOSPITAL.splitlines()[-1] + "\n" + DEATHS.splitlines()[-1]
    write('components = { a = "disease.toml", b = "hospital.toml" }', "ab")
    write('components = { b = "hospital.toml", c = "deaths.toml" }', "bc")
    left = read_model(write('components = { ab = "ab.toml", c = "deaths.toml" }'))
    right = read_model(write('components = { a = "disease.toml", bc = "bc.toml" }'))
    diamond = read_model(write('components = { ab = "ab.toml", bc = "bc.toml" }'))
    assert left == right == diamond
    assert left.diagram == {"a": ("S", "I"), "b": ("H",), "c": ("D",)}
    options = {"steps": 10, "seed": 1}
    assert polyfilter.simulate(left, **options) == polyfilter.simulate(write(flat), **options)


def test_prefix_rename_external_and_overrides_equal_flat_model(write):
    composite = """
    components.a = { file = "disease.toml", prefix = "a_", shared = ["Beta"] }
    components.b.file = "disease.toml"
    components.b.prefix = "b_"
    components.b.external = "force"
    components.b.rename = { force = "a_force", Beta = "Beta" }
    parameters = { b_N = 500 }
    variables = { Beta = "0.6 + t / 10" }
    """
    flat = """
    time = { start = 0, step = 0.5 }
    stocks = { a_S = 990, a_I = 10, b_S = 490, b_I = 10 }
    variables = { a_force = "(0.6 + t / 10) * a_I / 1000" }
    flows.a_infection = { from = "a_S", to = "a_I", hazard = "a_force" }
    flows.a_recovery = { from = "a_I", hazard = 0.2 }
    flows.b_infection = { from = "b_S", to = "b_I", hazard = "a_force" }
    flows.b_recovery = { from = "b_I", hazard = 0.2 }
    observations = { a_cases = "poisson(a_infection)", b_cases = "poisson(b_infection)" }
    """
    assert_same_means(simulate_means(write(composite)), simulate_means(write(flat)))


def test_stratified_model_equals_flat_strata(write):
    overrides = """
    parameters."N[age]" = [300, 700]
    parameters."contacts[age, age]" = [[1, 0.3], [0.2, 0.5]]
    variables."force[age]" = "sum(contacts[age, age!] * I[age!] / N[age!])"
    stocks."I[adult]" = 0
    """
    composite = """
    components.disease = { file = "disease.toml", by = "age", shared = "cases" }
    components.age = "ageing.toml"
    flows."ageing[I]" = { from = "I[child]", to = "I[adult]", hazard = 0.5 }
    """
    flat = """
    time = { start = 0, step = 0.5 }
    strata.age = ["child", "adult"]
    stocks."S[age]" = "N - I"
    stocks."I[age]" = 10
    flows."infection[age]" = { from = "S", to = "I", hazard = "force" }
    flows."recovery[age]" = { from = "I", hazard = 0.2 }
    flows.older_S = { from = "S[child]", to = "S[adult]", hazard = 0.03 }
    flows.older_I = { from = "I[child]", to = "I[adult]", hazard = 0.5 }
    flows.born = { to = "S[child]", arrivals = "0.01 * (S[adult] + I[adult])" }
    observations.cases = "poisson(sum(infection))"
    """
    names = {"older_S": "ageing[S]", "older_I": "ageing[I]", "born": "birth[S]"}
    expected = simulate_means(write(flat + overrides)).rename(columns=names)
    assert_same_means(simulate_means(write(composite + overrides)), expected)


def test_shared_force_keeps_totals_of_unstratified_model(write):
    stratified = simulate_means(
        write("""
        strata.site = 2
        components.disease = { file = "disease.toml", by = "site", shared = ["force", "cases"] }
        parameters."N[site]" = [400, 600]
        stocks."I[site]" = [1, 9]
        """)
    )
    expected = simulate_means(write(DISEASE))
    assert_same_means(stratified, expected[["force", "cases"]])


def test_stratification_is_associative(write):
    overrides = '\nparameters."N[age, region]" = [[100, 200], [300, 400]]'

    def stratify(file, name, by_file):
        stratified = f'components.{file} = {{ file = "{file}.toml", by = "{name}" }}'
        return f'{stratified}\ncomponents.{name} = "{by_file}.toml"'

    write(stratify("disease", "age", "ageing") + '\nparameters."N[age]" = 1', "ab")
    write(stratify("ageing", "region", "travel"), "bc")
    left = simulate_means(write(stratify("ab", "region", "travel") + overrides))
    right = simulate_means(write(stratify("disease", "age", "bc") + overrides))
    assert set(left.columns) == set(right.columns) > {"move[I,child]", "ageing[S,north]"}
    assert_same_means(left, right)
    both = """
    components.disease = { file = "disease.toml", by = ["age", "region"] }
    components.age = "ageing.toml"
    components.region = "travel.toml"
    """
    assert_same_means(simulate_means(write(both + overrides)), right)


def test_inputs_of_components_are_merged_and_bare_names_take_their_group(write, tmp_path):
    (tmp_path / "rain.csv").write_text("time,rain[a],rain[b]\n0,2,4\n10,2,4\n")
    (tmp_path / "heat.csv").write_text("time,heat\n0,0\n4,4\n20,20\n")
    write('inputs.file = "rain.csv"\nstocks.W = 0\nflows.fill = { to = "W", rate = "rain" }', "w")
    write('inputs.file = "heat.csv"\nvariables.twice = "2 * heat"', "h")
    means = simulate_means(
        write("""
        time = { start = 0, step = 1 }
        strata.site = ["a", "b"]
        components = { w = { file = "w.toml", by = "site" }, h = "h.toml" }
        """)
    )
    np.testing.assert_allclose(means[["W[a]", "W[b]", "twice"]], np.outer(means["time"], [2, 4, 2]))
    flat = """
    time = { start = 0, step = 1 }
    strata.site = ["a", "b"]
    inputs.file = "rain.csv"
    stocks."W[site]" = 0
    flows."fill[site]" = { to = "W", rate = "rain" }
    """
    assert_same_means(means, simulate_means(write(flat)))


def test_imported_file_joins_as_component(write, tmp_path):
    pytest.importorskip("pysd")
    equations = ["H = INTEG(-leaving, 100)", "leaving = SMOOTH(H, 2) / 10"]
    equations += ["INITIAL TIME = 0", "FINAL TIME = 8", "TIME STEP = 1", "SAVEPER = 1"]
    (tmp_path / "ward.mdl").write_text("".join(f"{line}\n~\n~\n|\n" for line in equations))
    entries = ", ".join(f'{name} = {{ file = "ward.mdl", prefix = "{name}" }}' for name in "ab")
    states = polyfilter.simulate(write(f"components = {{ {entries} }}")).states
    np.testing.assert_allclose(states["bH"], polyfilter.simulate(tmp_path / "ward.mdl").states["H"])


def test_result_saves_whole_composite_and_diagram_names_components(write, tmp_path):
    path = write('components = { epidemic = "disease.toml", ward = "hospital.toml" }')
    result = polyfilter.simulate(path, steps=4, seed=1, out=tmp_path / "out", report=False)
    (tmp_path / "disease.toml").unlink()
    saved = tmp_path / "out/model.toml"
    assert polyfilter.simulate(saved, steps=4, seed=1) == result
    labels = {text.get_text() for text in polyfilter.diagram(saved).axes[0].texts}
    assert {"epidemic", "ward", "H"} <= labels


@pytest.mark.parametrize(
    ("components", "message"),
    [
        ('a = "model.toml"', r"circular \(.*model.toml -> .*model.toml\)"),
        (
            'a = "diseas.toml"',
            "line 1: components.a: .* does not exist. Did you mean 'disease.toml'",
        ),
        (
            'a = "disease.toml", b = "other.toml"',
            r"other.toml, line 2, \[stocks\] I: .*disease.toml, line 4",
        ),
        (
            'a = "disease.toml", b = { file = "other.toml", external = "I" }',
            "start under .time. as both",
        ),
        (
            'a = "hospital.toml", b = { file = "deaths.toml", rename = { H = "X" } }',
            "deaths.toml, line 2.*'X' is not",
        ),
        ('a = { file = "disease.toml", rename = { J = "K" } }', "has no 'J'"),
        ('a = { file = "disease.toml", rename = { S = "I" } }', "would have the same name"),
        ('a = { file = "disease.toml", by = "age" }', "neither a component nor a stratum"),
        ('a = { file = "disease.toml", by = "a" }', "cannot have `by` itself"),
        ('a = { file = "disease.toml", prefix = "a[" }', "not valid in a name"),
        ('a = "twice0.toml"', "the limit is 200 components"),
    ],
)
def test_invalid_composition_is_rejected(write, components, message):
    write("time.start = 1\nstocks.I = 3", "other")
    write("stocks.X = 1", "twice9")
    for depth in range(9):
        write(
            f'components = {{ a = "twice{depth + 1}.toml", b = "twice{depth + 1}.toml" }}',
            f"twice{depth}",
        )
    with pytest.raises(InputError, match=message):
        read_model(write(f"components = {{ {components} }}"))
