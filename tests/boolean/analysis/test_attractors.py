import json

import numpy as np
import pytest
from boolean.analysis.enumeration import draw_network, enumerate_basins, evaluate_rule, get_basins
from click.testing import CliRunner

import polyfilter
from polyfilter import InputError
from polyfilter.boolean.analysis import asynchronous, synchronous
from polyfilter.boolean.model import BooleanModel
from polyfilter.boolean.network import And, Gene, Network, Not, Or, Threshold
from polyfilter.cli.commands import app
from polyfilter.io.networks import read_network, write_network


def find_attractors(model, **options):
    return polyfilter.attractors(model, **{"seed": 1, "threads": 1} | options)


def build_network(rules):
    return Network(tuple(f"G{index}" for index in range(len(rules))), tuple(rules))


def build_counter_rules(bit_count):
    carries = (And(tuple(map(Gene, range(bit)))) for bit in range(bit_count))
    return [
        Or((And((Gene(bit), Not(carry))), And((Not(Gene(bit)), carry))))
        for bit, carry in enumerate(carries)
    ]


@pytest.mark.parametrize("clamps", [{}, {"G0": 1, "G5": 0}])
@pytest.mark.parametrize("seed", range(8))
def test_synchronous_basins_equal_enumeration(seed, clamps):
    network = draw_network(11, seed)
    result = find_attractors(network, set=clamps)
    assert get_basins(result) == pytest.approx(enumerate_basins(network, clamps=clamps))
    assert (result.complete, result.exact) == (True, True)
    assert result.basins["basin_fraction"].is_monotonic_decreasing


@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
@pytest.mark.parametrize("max_gene_count", [0, 24])
@pytest.mark.parametrize("seed", range(4))
def test_basins_match_enumeration_within_standard_error(monkeypatch, seed, max_gene_count, update):
    monkeypatch.setattr(synchronous, "MAX_ENUMERATED_GENE_COUNT", max_gene_count)
    network, clamps = draw_network(8, seed), {"G1": 1} if seed % 2 else {}
    result = find_attractors(network, update=update, set=clamps)
    expected, basins = enumerate_basins(network, update, clamps), get_basins(result)
    assert basins.keys() == expected.keys()
    assert result.complete == bool(max_gene_count)
    errors = [fraction - expected[states] for states, fraction in basins.items()]
    assert (np.abs(errors) <= 4 * result.basins["standard_error"] + 1e-9).all()
    for states, pattern in zip(basins, result.patterns.to_numpy()[:, 1:], strict=True):
        values = np.array([list(map(int, state)) for state in states])
        assert pattern.tolist() == ((values.min(axis=0) + values.max(axis=0)) / 2).tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::polyfilter.io.files.InputWarning")
def test_basins_equal_enumeration_on_public_networks(shared):
    checked_count = 0
    for path in sorted((shared / "corpus/networks").glob("*/*")):
        try:
            network = read_network(path)
        except InputError:
            continue
        if len(network.genes) <= 22:
            assert get_basins(find_attractors(network)) == enumerate_basins(network), path
            checked_count += 1
    assert checked_count >= 30


@pytest.mark.parametrize("seed", [0, 1])
def test_attractors_of_100_genes_are_distinct_cycles(seed):
    network = draw_network(100, seed)
    result = find_attractors(network)
    assert sum(get_basins(result).values()) == pytest.approx(1)
    assert not result.complete
    for entry in result.attractors:
        states = np.array([list(state) for state in entry["states"]]) == "1"
        successors = np.array([evaluate_rule(rule, states) for rule in network.rules]).T
        assert (successors == np.roll(states, -1, axis=0)).all()
        assert len(set(entry["states"])) == entry["length"]


def test_asynchronous_attractor_of_100_genes_has_exact_length():
    rules = [*(Not(Gene(index)) for index in range(70)), *(Gene(99) for _ in range(30))]
    result = find_attractors(build_network(rules), update="asynchronous")
    assert [entry["length"] for entry in result.attractors] == [2**70] * 2
    assert result.basins["basin_fraction"].tolist() == pytest.approx([0.5] * 2, abs=0.01)


def test_long_cycle_is_found_and_its_states_are_truncated():
    rules = [*build_counter_rules(11), *[Gene(0)] * 20]
    (attractor,) = find_attractors(build_network(rules)).attractors
    assert (attractor["length"], len(attractor["states"])) == (2048, 1000)


def test_cycle_beyond_step_limit_gives_warning_and_report():
    result = find_attractors(build_network(build_counter_rules(25)))
    assert result.attractors == []
    assert result.warnings[0].startswith("100% of the trajectories reached no attractor")
    assert "No attractor was reached" in result.to_html()


def test_excess_attractors_are_truncated_with_warning():
    result = find_attractors(build_network([Gene(index) for index in range(14)]))
    assert (len(result.attractors), result.complete) == (10_000, False)
    assert "16,384" in result.warnings[0]


def test_inputs_keep_their_values_and_series_clamps_are_ignored():
    network = Network(("drug", "A"), (Threshold(), Threshold(((0, -1.0),))))
    model = BooleanModel(network, bias={"A": 1}, inputs=("drug",), clamp={"KO": {"A": 0}})
    assert get_basins(find_attractors(model)) == {frozenset({"01"}): 0.5, frozenset({"10"}): 0.5}
    clamped = find_attractors(model, set={"drug": 1, "A": 1})
    assert get_basins(clamped) == {frozenset({"11"}): 1}


def test_attractors_are_averaged_over_posterior(hidden_edge, tmp_path):
    model, data, posterior = hidden_edge
    polyfilter.fit(model, data, seed=1, threads=1, out=tmp_path / "fit", report=False)
    for source in (posterior, tmp_path / "fit"):
        result = find_attractors(model, from_=source, set={"A": 1})
        tolerance = 4 * (0.25 / result.members) ** 0.5
        expected = {frozenset({"110"}): 0.5, frozenset({"111"}): 0.5}
        assert get_basins(result) == pytest.approx(expected, abs=tolerance)
        assert result.basins["probability"].equals(result.basins["basin_fraction"])
        assert result.basins[["q2.5", "q97.5"]].to_numpy().tolist() == [[0, 1]] * 2
    assert "--from" in find_attractors(model).warnings[0]


@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
def test_command_saves_result_that_is_independent_of_threads(tmp_path, update):
    write_network(draw_network(9, 3), path := tmp_path / "network.bnet")
    command = (
        f"attractors {path} --update {update} --seed 1 --threads 2 --out {tmp_path}/out --json"
    )
    summary = json.loads(CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout)
    expected = find_attractors(path, update=update)
    assert (summary, polyfilter.load_result(tmp_path / "out")) == (expected.summary, expected)
    assert "Basin fraction" in (tmp_path / "out/report.html").read_text()


def test_invalid_input_is_rejected(monkeypatch, tmp_path):
    network = draw_network(12, 0)
    with pytest.raises(InputError, match="synchronous or asynchronous; got 'random'"):
        find_attractors(network, update="random")
    with pytest.raises(InputError, match="there is no network"):
        find_attractors(BooleanModel())
    with pytest.raises(InputError, match="needs a gene network"):
        find_attractors(polyfilter.example("flu", tmp_path / "flu") / "model.toml")
    monkeypatch.setattr(asynchronous, "MAX_SYMBOLIC_NODE_COUNT", 3)
    with pytest.raises(InputError, match="over 3 nodes"):
        find_attractors(network, update="asynchronous")
