"""The state of a forward filter after its last step, in a form that can be stored and resumed."""

from typing import Any, TypedDict

import numpy as np

from polyfilter import poly
from polyfilter.filters import Journal

_POPULATION_FIELDS = (
    "particles",
    "log_weights",
    "weights",
    "inverse_multiplicities",
    "ess",
    "key",
    "error_tracker",
)


class NetworkFilterCheckpoint(TypedDict):
    """The keys are part of the stored format.

    `journal` has the arrays of a `Journal` for the completed steps, and `carried_fields` the
    belief or the particles that the next step reads.
    """

    step_count: int
    log_likelihood: float
    journal: dict[str, Any]
    carried_fields: dict[str, Any]


def extract_checkpoint(state: poly.State) -> NetworkFilterCheckpoint:
    """Return the fields of a filter's final `state` that resuming needs, without copying."""
    step_count = int(state["step"])
    return {
        "step_count": step_count,
        "log_likelihood": float(state["log_likelihood"]),
        "journal": {name: table[:step_count] for name, table in state["journal"]._asdict().items()},
        "carried_fields": _get_carried_fields(state),
    }


def restore_checkpoint(state: poly.State, checkpoint: NetworkFilterCheckpoint) -> poly.State:
    """Load `checkpoint` into a filter's initial `state`, and drop the input rows it covers.

    The arrays of `state` are overwritten, so that they keep their alignment and `checkpoint` can
    be restored again.
    """
    step_count = checkpoint["step_count"]
    journal: Journal = state["journal"]
    for name, table in journal._asdict().items():
        table[:step_count] = checkpoint["journal"][name]
    fields: poly.State = {"step": step_count, "log_likelihood": checkpoint["log_likelihood"]}
    for name, stored in checkpoint["carried_fields"].items():
        field = _get_carried_fields(state)[name]
        if not isinstance(field, np.ndarray):
            fields[name] = stored
        elif field.shape == stored.shape:
            field[...] = stored
        else:
            # Merged particles fill only the leading part of their buffers.
            fields[name] = prefix = field[..., : stored.shape[-1]]
            prefix[...] = stored
    return state | fields | {"tape": state["tape"][step_count:]}


def _get_carried_fields(state: poly.State) -> dict[str, Any]:
    """Return what a particle, exact or factorised filter passes from one step to the next."""
    if "particles" in state:
        return {name: state[name] for name in _POPULATION_FIELDS if name in state}
    return {"belief": state["belief"] if "belief" in state else state["model"].belief}
