import pytest

from polyfilter import InputError
from polyfilter.protocols.capabilities import Capability
from polyfilter.registry import METHODS, MethodKind, list_algorithms, select_method


@pytest.mark.parametrize("entry", METHODS, ids=lambda entry: entry.name)
def test_entry_loads_an_implementation_of_its_kind(entry):
    attribute = {
        MethodKind.FILTER: "__call__",
        MethodKind.RESAMPLER: "at",
        MethodKind.ESTIMATOR: "estimate_parameters",
        MethodKind.SAMPLER: "sample_posterior",
    }[entry.kind]
    assert callable(getattr(entry.load_implementation(), attribute))


def test_algorithm_names_are_unique():
    names = [entry.name for entry in list_algorithms()]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({Capability.NETWORK_RULES}, "guided"),
        ({Capability.PARTICLE_PARAMETERS}, "iterated"),
        (set(), "bayesopt"),
    ],
)
def test_auto_selects_first_applicable_entry(capabilities, expected):
    assert select_method(MethodKind.ESTIMATOR, "auto", capabilities).name == expected


def test_inapplicable_method_names_capability_and_alternatives():
    with pytest.raises(
        InputError, match=r"needs a model with Boolean rules.*auto, smc, metropolis\."
    ):
        select_method(MethodKind.SAMPLER, "gibbs", set())
