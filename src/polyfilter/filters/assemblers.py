"""The registered particle filters, each assembled once for the boxes of any model."""

from polyfilter.filters.block_filter import build_block_filter
from polyfilter.filters.look_ahead import build_look_ahead_filter
from polyfilter.filters.particle_filters import adapted, auxiliary, bootstrap
from polyfilter.poly import Lens
from polyfilter.protocols.boxes import Assembly, ModelBoxes
from polyfilter.registry import MethodKind, load_method


def assemble_filter(
    boxes: ModelBoxes, name: str, resampling: str, custom_builder: Assembly | None = None
) -> Lens:
    """Build the filter `name` from a model's `boxes` and the resampling scheme `resampling`.

    If `custom_builder` is given, return its filter instead.
    """
    if custom_builder:
        return custom_builder(boxes.propagate, boxes.weigh, boxes.summarise)
    resample = load_method(MethodKind.RESAMPLER, resampling)
    machine: Lens = load_method(MethodKind.FILTER, name)(boxes, resample)
    return machine


def assemble_bootstrap_filter(boxes: ModelBoxes, resample: Lens) -> Lens:
    """Return the bootstrap particle filter (Gordon, Salmond and Smith, 1993)."""
    return bootstrap(boxes.propagate, boxes.weigh, boxes.summarise, resample)


def assemble_auxiliary_filter(boxes: ModelBoxes, resample: Lens) -> Lens:
    """Return the auxiliary particle filter (Pitt and Shephard, 1999)."""
    look_ahead, propagate, summarise = boxes.auxiliary
    return auxiliary(look_ahead, propagate, boxes.weigh, summarise, resample)


def assemble_block_filter(boxes: ModelBoxes, resample: Lens) -> Lens:
    """Return the block particle filter. It resamples systematically, and ignores `resample`."""
    return build_block_filter(boxes.propagate, boxes.weigh, boxes.summarise)


def assemble_look_ahead_filter(boxes: ModelBoxes, resample: Lens) -> Lens:
    """Return the block filter with learnt first-stage weights. It ignores `resample`."""
    return build_look_ahead_filter(boxes.propagate, boxes.weigh, boxes.summarise)


def assemble_adapted_filter(boxes: ModelBoxes, resample: Lens) -> Lens:
    """Return the fully adapted filter, which draws each state given its observation."""
    assert boxes.adapted is not None
    return adapted(*boxes.adapted, resample)
