"""The registry of methods, which help text, error messages, `auto` and `diagram` all read.

An entry names its implementation by import path, as a packaging entry point does. Listing the
methods therefore imports none of them, and a method may live in any package.
"""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from pkgutil import resolve_name
from typing import Any

from polyfilter.errors import InputError, format_suggestion
from polyfilter.protocols.capabilities import Capability

AUTO = "auto"


class MethodKind(StrEnum):
    """The role of a method, which fixes the type of its implementation (see `protocols`)."""

    FILTER = "filter"  # FilterAssembler
    RESAMPLER = "resampling scheme"  # A lens that chooses ancestors and copies them.
    ESTIMATOR = "fitting method"  # Estimator
    SAMPLER = "sampling method"  # Sampler


@dataclass(frozen=True)
class MethodEntry:
    """A method called `name`, implemented by the object at `import_path` ("module:attribute").

    It applies to every model that has the capability `requires`, or to all models if that is None.
    """

    kind: MethodKind
    name: str
    summary: str
    import_path: str
    requires: Capability | None = None

    def load_implementation(self) -> Any:
        """Import and return the object that implements the method."""
        return resolve_name(self.import_path)


# Within a kind, `auto` selects the first entry that applies to the model.
METHODS = [
    MethodEntry(
        MethodKind.FILTER,
        "exact",
        "Boolean Kalman filter",
        "polyfilter.boolean.states.filter_runner:assemble_exact_filter",
        Capability.BINARY_STATES,
    ),
    MethodEntry(
        MethodKind.FILTER,
        "adapted",
        "fully adapted particle filter",
        "polyfilter.filters.assemblers:assemble_adapted_filter",
        Capability.OPTIMAL_PROPOSAL,
    ),
    MethodEntry(
        MethodKind.FILTER,
        "factorised",
        "assumed-density filter with independent genes",
        "polyfilter.boolean.states.filter_runner:assemble_factorised_filter",
        Capability.BINARY_STATES,
    ),
    MethodEntry(
        MethodKind.FILTER,
        "kalman",
        "Kalman filter, for linear-Gaussian models",
        "polyfilter.filters.kalman.boxes:assemble_kalman_filter",
        Capability.REAL_STATES,
    ),
    MethodEntry(
        MethodKind.FILTER,
        "bootstrap",
        "bootstrap particle filter",
        "polyfilter.filters.assemblers:assemble_bootstrap_filter",
    ),
    MethodEntry(
        MethodKind.FILTER,
        "auxiliary",
        "auxiliary particle filter",
        "polyfilter.filters.assemblers:assemble_auxiliary_filter",
    ),
    MethodEntry(
        MethodKind.FILTER,
        "lookahead",
        "auxiliary particle filter that anticipates later rows",
        "polyfilter.filters.assemblers:assemble_look_ahead_filter",
        Capability.REAL_STATES,
    ),
    MethodEntry(
        MethodKind.FILTER,
        "block",
        "block particle filter, for strata",
        "polyfilter.filters.assemblers:assemble_block_filter",
        Capability.REAL_STATES,
    ),
    MethodEntry(
        MethodKind.RESAMPLER,
        "systematic",
        "when the effective sample size is low",
        "polyfilter.filters:systematic",
    ),
    MethodEntry(
        MethodKind.RESAMPLER, "multinomial", "at every step", "polyfilter.filters:multinomial"
    ),
    MethodEntry(
        MethodKind.ESTIMATOR,
        "guided",
        "local search over rules, with EM",
        "polyfilter.boolean.workflows.estimation:GUIDED_SEARCH",
        Capability.NETWORK_RULES,
    ),
    MethodEntry(
        MethodKind.ESTIMATOR,
        "gradient",
        "multistart L-BFGS",
        "polyfilter.inference.gradient_estimator:GRADIENT_ASCENT",
        Capability.EXACT_LIKELIHOOD,
    ),
    MethodEntry(
        MethodKind.ESTIMATOR,
        "iterated",
        "iterated filtering, IF2",
        "polyfilter.inference.if2_estimator:ITERATED_FILTERING",
        Capability.PARTICLE_PARAMETERS,
    ),
    MethodEntry(
        MethodKind.ESTIMATOR,
        "bayesopt",
        "Bayesian optimisation",
        "polyfilter.inference.bayesian_optimisation:BAYESIAN_OPTIMISATION",
    ),
    MethodEntry(
        MethodKind.ESTIMATOR,
        "annealing",
        "simulated annealing",
        "polyfilter.inference.simulated_annealing:SIMULATED_ANNEALING",
    ),
    MethodEntry(
        MethodKind.ESTIMATOR,
        "exhaustive",
        "exhaustive search",
        "polyfilter.inference.exhaustive_search:EXHAUSTIVE_SEARCH",
        Capability.DISCRETE_UNKNOWNS,
    ),
    MethodEntry(
        MethodKind.SAMPLER,
        "gibbs",
        "Gibbs sampling of rules and paths",
        "polyfilter.boolean.workflows.gibbs_sampling:GIBBS_SAMPLING",
        Capability.NETWORK_RULES,
    ),
    MethodEntry(
        MethodKind.SAMPLER,
        "graded",
        "bagged Bayesian regression on graded measurements",
        "polyfilter.boolean.workflows.gibbs_sampling:GRADED_SAMPLING",
        Capability.NETWORK_RULES,
    ),
    MethodEntry(
        MethodKind.SAMPLER,
        "nuts",
        "No-U-Turn sampler",
        "polyfilter.inference.nuts_sampler:NUTS_SAMPLING",
        Capability.EXACT_LIKELIHOOD,
    ),
    MethodEntry(
        MethodKind.SAMPLER,
        "smc",
        "tempered sequential Monte Carlo",
        "polyfilter.inference.smc_sampler:SMC_SAMPLING",
    ),
    MethodEntry(
        MethodKind.SAMPLER,
        "metropolis",
        "particle marginal Metropolis-Hastings",
        "polyfilter.inference.metropolis_sampler:METROPOLIS_SAMPLING",
    ),
]


def list_methods(
    kind: MethodKind, capabilities: Collection[Capability] = Capability
) -> list[MethodEntry]:
    """Return the entries of `kind` that apply to a model with `capabilities`, in `auto` order."""
    return [
        entry
        for entry in METHODS
        if entry.kind is kind and (entry.requires is None or entry.requires in capabilities)
    ]


def list_algorithms() -> list[MethodEntry]:
    """Return the filters, estimators and samplers, which are the entries that `diagram` draws."""
    return [entry for entry in METHODS if entry.kind is not MethodKind.RESAMPLER]


def select_method(
    kind: MethodKind, name: str, capabilities: Collection[Capability] = Capability
) -> MethodEntry:
    """Return the entry of `kind` called `name`, or the first that applies if `name` is "auto".

    Raises `InputError` if there is none, or if it needs more than the model's `capabilities`.
    """
    applicable = list_methods(kind, capabilities)
    for entry in applicable:
        if name in (entry.name, AUTO):
            return entry
    names = [AUTO, *(entry.name for entry in applicable)]
    for entry in list_methods(kind):
        if entry.name == name:
            raise InputError(
                f"The {kind} '{name}' needs a model with {entry.requires}. For this model, choose "
                f"from {', '.join(names)}."
            )
    raise InputError(f"'{name}' is not a valid {kind}. {format_suggestion(name, names)}")


def load_method(kind: MethodKind, name: str) -> Any:
    """Return the implementation of the method of `kind` called `name`."""
    return select_method(kind, name).load_implementation()


def format_method_list(kind: MethodKind) -> str:
    """Return the names of the methods of `kind`, each with its summary, for help text."""
    return ", ".join(f"{entry.name} ({entry.summary})" for entry in list_methods(kind))
