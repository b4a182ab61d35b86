import pytest
from boolean.analysis.enumeration import draw_network, enumerate_basins
from click.testing import CliRunner

import polyfilter
from polyfilter import InputError
from polyfilter.boolean.analysis import screening
from polyfilter.boolean.model import BooleanModel
from polyfilter.boolean.network import And, Gene, Network, Not
from polyfilter.cli.commands import app
from polyfilter.io.networks import write_network

GATE = Network(tuple("ABCD"), (Gene(0), Gene(1), Gene(2), And((Gene(0), Not(Gene(1))))))


def run_screen(model, phenotype, **options):
    return polyfilter.screen(model, phenotype=phenotype, **{"seed": 1, "threads": 1} | options)


@pytest.mark.parametrize(
    ("update", "is_exact"), [("synchronous", True), ("synchronous", False), ("asynchronous", False)]
)
def test_probabilities_match_enumeration(monkeypatch, update, is_exact):
    if not is_exact:
        monkeypatch.setattr(screening, "MAX_ENUMERATION_COST", 0)
        monkeypatch.setattr(screening, "_MAX_START_COUNT", 4_000)
    network, initial = draw_network(6, 5), {"G2": 0.9, "G3": 0.2}
    model = BooleanModel(network, initial=initial)
    result = run_screen(model, {"G0": 1, "G1": 0}, update=update)
    table = result.interventions
    assert (result.exact, len(table)) == (is_exact, 1 + 8 + 24)
    assert table["probability"].between(0.05, 0.95).sum() >= 3
    for row in table.itertuples():
        pairs = (pair.split("=") for pair in row.clamps.split(", ") if row.clamp_count)
        basins = enumerate_basins(network, update, {name: int(x) for name, x in pairs}, initial)
        expected = sum(
            fraction
            for states, fraction in basins.items()
            if all(state.startswith("10") for state in states)
        )
        assert row.probability == pytest.approx(expected, abs=4 * row.standard_error + 1e-9)


def test_ranking_prefers_smaller_sets_and_reports_gain():
    result = run_screen(GATE, {"D": 1}, max_clamps=9)
    assert result.baseline == 0.25
    assert result.ranking[0] == {"clamps": {"A": 1, "B": 0}, "probability": 1}
    gains = result.interventions.set_index("clamps")["gain"]
    assert gains[["A=1, B=0", "A=1, B=0, C=1", "A=1", "A=0", "none"]].tolist() == [
        0.5,
        0,
        0.25,
        -0.25,
        0,
    ]


def test_phenotype_beyond_first_word_of_state_is_screened():
    rules = (*map(Gene, range(69)), And((Gene(0), Not(Gene(68)))))
    result = run_screen(Network(tuple(f"G{i}" for i in range(70)), rules), {"G69": 1})
    assert result.ranking[0] == {"clamps": {"G0": 1, "G68": 0}, "probability": 1}
    assert result.ranking[1]["probability"] < 0.7


def test_screen_is_averaged_over_posterior(hidden_edge):
    model, _, posterior = hidden_edge
    result = run_screen(model, {"C": 1}, from_=posterior)
    table = result.interventions.set_index("clamps")
    assert table.loc["A=1, B=0", ["probability", "q2.5"]].tolist() == [1, 1]
    assert table.loc["A=1", ["q2.5", "q97.5"]].tolist() == [0, 1]
    tolerance = 4 * (0.25 / result.members) ** 0.5
    assert table.loc["A=1", "probability"] == pytest.approx(0.5, abs=tolerance)


def test_command_prints_and_saves_ranking(tmp_path):
    write_network(GATE, path := tmp_path / "network.bnet")
    command = f"screen {path} --phenotype D=1 --max-clamps 1 --seed 1 --out {tmp_path}/out"
    output = CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout
    assert output.startswith("Clamping A=1 reaches D=1 with probability 0.5.")
    assert polyfilter.load_result(tmp_path / "out") == run_screen(path, {"D": 1}, max_clamps=1)
    assert "Probability of the phenotype" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("phenotype", "max_clamps", "message"),
    [
        (None, 2, "needs a phenotype"),
        ({"H0": 1}, 2, "'H0' is not a gene"),
        ({"G0": 0.5}, 2, "must be 0 or 1"),
        ({"G0": 1}, 0, "at least 1"),
        ({"G0": 1}, 10**9, "limit of 200,000 sets of clamps. Use 3"),
    ],
)
def test_invalid_input_is_rejected(phenotype, max_clamps, message):
    with pytest.raises(InputError, match=message):
        run_screen(draw_network(40, 0), phenotype, max_clamps=max_clamps)
