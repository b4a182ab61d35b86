"""The computation of `attractors`, `screen` and `design`, and their results."""

import numpy as np

from polyfilter.api.arguments import (
    AssignmentArguments,
    VerbRequest,
    parse_assignments,
    validate_count,
)
from polyfilter.api.pipeline import LoadedInputs, execute_request
from polyfilter.api.results import AttractorsResult, DesignResult, ScreenResult
from polyfilter.boolean.analysis.attractors import summarise_attractors
from polyfilter.boolean.analysis.ensemble import load_ensemble
from polyfilter.boolean.analysis.screening import screen_clamps
from polyfilter.boolean.model import BooleanModel
from polyfilter.boolean.workflows.assignments import bind_problem
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
lazy from polyfilter.boolean.analysis.experiment_design import rank_experiments

_SYNCHRONOUS, _ASYNCHRONOUS = "synchronous", "asynchronous"


def run_attractors(request: VerbRequest, update: str) -> AttractorsResult:
    """Find the attractors of the network of `request` under the `update` semantics."""
    is_synchronous = _parse_update(update)

    def compute(inputs: LoadedInputs, run: RunContext) -> AttractorsResult:
        """Analyse the loaded network or posterior, and return an `AttractorsResult`."""
        model = _get_network_model(inputs, "attractors")
        ensemble = load_ensemble(model, inputs.assignments, inputs.previous, run)
        summary = summarise_attractors(ensemble, is_synchronous, run)
        return AttractorsResult(
            **summary._replace(warnings=ensemble.warnings + summary.warnings)._asdict(),
            seed=run.seed,
            update=update,
            members=len(ensemble.members),
            genes=list(ensemble.problem.genes),
            model=ensemble.problem.model,
        )

    settings = {"update": update, "from": request.inputs.previous_result}
    return execute_request(AttractorsResult, request, settings, compute)


def run_screen(
    request: VerbRequest, phenotype: AssignmentArguments | None, max_clamps: int, update: str
) -> ScreenResult:
    """Rank the sets of up to `max_clamps` clamps by the probability of `phenotype`."""
    is_synchronous, max_count = _parse_update(update), validate_count("max_clamps", max_clamps) or 2
    if not (targets := parse_assignments(phenotype, "--phenotype")):
        raise InputError("screen needs a phenotype. Give one such as --phenotype Apoptosis=1.")

    def compute(inputs: LoadedInputs, run: RunContext) -> ScreenResult:
        """Screen the loaded network or posterior, and return a `ScreenResult`."""
        model = _get_network_model(inputs, "screen")
        ensemble = load_ensemble(model, inputs.assignments, inputs.previous, run)
        summary = screen_clamps(ensemble, targets, max_count, is_synchronous, run)
        return ScreenResult(
            **summary._replace(warnings=ensemble.warnings + summary.warnings)._asdict(),
            seed=run.seed,
            update=update,
            members=len(ensemble.members),
            phenotype={name: int(value) for name, value in targets.items()},
            model=ensemble.problem.model,
        )

    settings = {
        "phenotype": targets,
        "max_clamps": max_clamps,
        "update": update,
        "from": request.inputs.previous_result,
    }
    return execute_request(ScreenResult, request, settings, compute)


def run_design(request: VerbRequest, max_clamps: int, steps: int | None) -> DesignResult:
    """Rank the experiments of `steps` rows that have up to `max_clamps` clamps."""
    max_count = validate_count("max_clamps", max_clamps) or 1
    row_count = validate_count("steps", steps)

    def compute(inputs: LoadedInputs, run: RunContext) -> DesignResult:
        """Score the experiments given the loaded data, and return a `DesignResult`."""
        model, data, previous = _get_network_model(inputs, "design"), inputs.data, inputs.previous
        if data is None:
            raise InputError("design needs DATA. Give the table of the experiments so far.")
        if previous and not (
            previous.assignments == inputs.assignments and _has_same_rows(previous.data, data)
        ):
            previous = None
        problem = bind_problem(model, data, inputs.assignments)
        summary = rank_experiments(problem, previous, max_count, row_count, run)
        return DesignResult(**summary._asdict(), seed=run.seed, model=problem.model)

    settings = {"max_clamps": max_clamps, "steps": steps, "from": request.inputs.previous_result}
    return execute_request(DesignResult, request, settings, compute)


def _parse_update(update: str) -> bool:
    """Return whether `update` names synchronous updates. Raise `InputError` if it is invalid."""
    if update not in (_SYNCHRONOUS, _ASYNCHRONOUS):
        raise InputError(f"update must be {_SYNCHRONOUS} or {_ASYNCHRONOUS}; got {update!r}.")
    return update == _SYNCHRONOUS


def _get_network_model(inputs: LoadedInputs, verb: str) -> BooleanModel:
    """Return the loaded model, or raise `InputError` if it is not the network that `verb` needs."""
    if not isinstance(model := inputs.family.definition, BooleanModel):
        raise InputError(f"{model.source}: {verb} needs a gene network. Give a network's model.")
    return model


def _has_same_rows(first: Dataset, second: Dataset) -> bool:
    """Return whether the two data sets have equal measurements."""
    return len(first.series) == len(second.series) and all(
        np.array_equal(left.values, right.values, equal_nan=True)
        for left, right in zip(first.series, second.series, strict=True)
    )
