from dataclasses import replace

import pytest

from polyfilter.api.sources import load_family
from polyfilter.dataset import TimeSettings
from polyfilter.filters.partition import SHARED_ROW
from polyfilter.stockflow.model import Flow, StockFlowModel
from polyfilter.stockflow.partitions import partition_model
from polyfilter.stockflow.program import StockFlowProgram
from polyfilter.stockflow.system import StockFlowSystem

PAIR = StockFlowModel(
    parameters={"link": 1.0},
    stocks={"a": 50, "b": 50, "clock": 0},
    variables={"both": "a + b", "double": "2 * b", "shock": "gamma(2, 0.5)"},
    flows={
        "tick": Flow(target="clock", rate=1),
        "into_a": Flow(target="a", arrivals="clock"),
        "into_b": Flow(target="b", arrivals="clock"),
    },
    observations={"seen_a": "poisson(a)", "seen_b": "poisson(into_b)"},
    time=TimeSettings(start=0, step=1),
)


def find_blocks(system, zero_parameters=(), by_stratum=False):
    program = StockFlowProgram(system.equations)
    partition = partition_model(program.ir, zero_parameters, by_stratum)
    names = (*program.layout.stored_names, *system.equations.observations)
    return partition, partition and dict(zip(names, partition.row_blocks.tolist(), strict=True))


def test_deterministic_stock_and_reported_sum_do_not_join_components():
    partition, blocks = find_blocks(StockFlowSystem(PAIR))
    assert (partition.is_exact, list(partition.stream_blocks)) == (True, [0, 1])
    assert [blocks[name] for name in ("a", "into_b", "double", "both")] == [0, 1, 1, SHARED_ROW]


@pytest.mark.parametrize(
    "flows",
    [
        {"move": Flow("a", "b", hazard="link")},
        {"move": Flow("a", "b", rate="link * a")},
        {"move": Flow("a", "b", arrivals="link / 2")},
        {"infect": Flow(target="b", arrivals="1 + where(link, a, 0)")},
        {f"burst_{name}": Flow(target=name, arrivals="link * shock") for name in "ab"},
    ],
    ids=["hazard", "rate", "arrivals", "where", "common draw"],
)
def test_link_joins_components_unless_its_parameter_is_zero(flows):
    system = StockFlowSystem(replace(PAIR, flows={**PAIR.flows, **flows}))
    assert find_blocks(system)[0] is None
    assert list(find_blocks(system, {0})[0].stream_blocks) == [0, 1]


def test_observation_of_two_stocks_joins_them():
    observations = {**PAIR.observations, "seen_both": "poisson(both)"}
    assert find_blocks(StockFlowSystem(replace(PAIR, observations=observations)))[0] is None


@pytest.mark.parametrize(("age_count", "has_shared_state"), [(3, False), (3, True), (2, False)])
def test_blocks_follow_stratum_that_all_observed_columns_have(
    tmp_path, age_count, has_shared_state
):
    (tmp_path / "model.toml").write_text(
        f"""
        time = {{ start = 0, step = 1 }}
        strata = {{ age = {age_count}, town = 2 }}
        stocks = {{ "ill[age, town]" = 5, risk = "{"gamma(2, 1)" if has_shared_state else 1}" }}
        variables = {{ force = "risk * sum(ill[age!, town!])" }}
        flows = {{ "new[age, town]" = {{ to = "ill", arrivals = "force" }} }}
        observations = {{ "cases[town]" = "poisson(sum(new[age!, town]))" }}
        """
    )
    system = load_family(tmp_path / "model.toml").system
    assert find_blocks(system)[0] is None
    partition, blocks = find_blocks(system, by_stratum=True)
    assert (partition.is_exact, partition.has_shared_state) == (False, has_shared_state)
    names = "ill[2,1]", "new[1,2]", "cases[2]", "force"
    assert [blocks[name] for name in names] == [0, 1, 1, SHARED_ROW]
