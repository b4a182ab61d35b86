"""One end of a profile-likelihood interval, found by a few constrained maximisations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.parameters.transforms import PriorTransform

ROOT_DEVIANCE_CUTOFF = 1.96
"""The root of twice the fall in log-likelihood, at the ends of a 95% interval."""

_MAX_POINT_COUNT = 7
_ROOT_DEVIANCE_TOLERANCE = 0.15
_FIELDS: dict[str, poly.Set] = {"side": poly.Named("Profile")}


@dataclass(frozen=True)
class TransformedProfile:
    """The part of a `ProfileTarget` that `transform` and the constrained `estimate` determine."""

    names: Sequence[str]
    transform: PriorTransform
    estimate: FloatArray

    @property
    def peak(self) -> FloatArray:
        """The maximum-likelihood estimate on the unconstrained scale."""
        return self.transform.to_unconstrained(self.estimate)

    @property
    def limits(self) -> FloatArray:
        """The maximum magnitude of each unknown on the unconstrained scale."""
        return self.transform.unconstrained_limits

    @property
    def bounds(self) -> FloatArray:
        """The lower and upper bound of each unknown's prior, with shape (unknowns, 2)."""
        return np.array([prior.support for prior in self.transform.priors])

    def to_constrained(self, point: FloatArray) -> FloatArray:
        """Return the model's values for the unconstrained `point`."""
        return self.transform.to_constrained(point)


def create_profile_state(
    peak: FloatArray, peak_value: float, index: int, step: float, limit: float
) -> poly.State:
    """Return the initial state for tracing one side of the profile likelihood of unknown `index`.

    It starts at `peak`, moves first by the signed `step`, and stays within magnitude `limit`.
    """
    max_distance = max(limit - math.copysign(1.0, step) * peak[index], 0.0)
    side = {
        "index": index,
        "sign": math.copysign(1.0, step),
        "max_distance": max_distance,
        "peak_value": peak_value,
    }
    trace = {
        "next_distance": min(abs(step), max_distance),
        "distances": [0.0],
        "points": [peak],
        "values": [peak_value],
    }
    return {"side": side | trace}


def build_profile_machine(
    maximise: Callable[[FloatArray, int], tuple[FloatArray, float]],
) -> poly.Lens:
    """Return the machine that follows one side of a profile to the cutoff.

    `maximise` takes a start and a point number, and holds the profiled unknown at its start.
    """

    def evaluate_next_point(side: poly.State) -> poly.State:
        """Add the profile point at `next_distance` from the peak, and choose the next distance."""
        distance, index = side["next_distance"], side["index"]
        start = side["points"][np.abs(np.array(side["distances"]) - distance).argmin()].copy()
        start[index] = side["points"][0][index] + side["sign"] * distance
        point, value = maximise(start, len(side["values"]))
        side = side | {
            "distances": [*side["distances"], distance],
            "points": [*side["points"], point],
            "values": [*side["values"], value],
        }
        root_deviances = _compute_root_deviances(side)
        extrapolated = max(side["distances"]) * min(
            1.15 * ROOT_DEVIANCE_CUTOFF / max(root_deviances.max(), 1e-9), 3.0
        )
        return side | {
            "next_distance": min(_interpolate_crossing(side) or extrapolated, side["max_distance"])
        }

    return poly.until(poly.box(evaluate_next_point, _FIELDS, "side"), _is_endpoint_found)


def compute_interval_endpoint(state: poly.State) -> float:
    """Return the unconstrained value at which the profile crosses the cutoff, or infinity."""
    side = state["side"]
    return float(
        side["points"][0][side["index"]] + side["sign"] * (_interpolate_crossing(side) or math.inf)
    )


def _compute_root_deviances(side: poly.State) -> FloatArray:
    """Return `sqrt(2 * (peak_value - value))` for each point on this `side` of the profile."""
    root_deviances: FloatArray = np.sqrt(
        2 * np.clip(side["peak_value"] - np.array(side["values"]), 0.0, 200.0)
    )
    return root_deviances


def _interpolate_crossing(side: poly.State) -> float | None:
    """Return the distance at which the profile crosses the cutoff, or None if it has not."""
    order = np.argsort(side["distances"])
    root_deviances = np.maximum.accumulate(_compute_root_deviances(side)[order])
    if root_deviances[-1] < ROOT_DEVIANCE_CUTOFF:
        return None
    return float(
        np.interp(ROOT_DEVIANCE_CUTOFF, root_deviances, np.array(side["distances"])[order])
    )


def _is_endpoint_found(side: poly.State) -> bool:
    """Return whether the crossing is located, or the limit or the point budget is reached."""
    if _interpolate_crossing(side) is None:
        return bool(
            max(side["distances"]) >= side["max_distance"]
            or len(side["values"]) > _MAX_POINT_COUNT + 4
        )
    return bool(
        np.abs(_compute_root_deviances(side) - ROOT_DEVIANCE_CUTOFF).min()
        < _ROOT_DEVIANCE_TOLERANCE
        or len(side["values"]) > _MAX_POINT_COUNT
    )
