"""The machine that each registered method runs, for `diagram`."""

from polyfilter import poly
from polyfilter.api.arguments import FilterArguments, parse_filter_options
from polyfilter.api.sources import load_family
from polyfilter.boolean.model import BooleanModel
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError, format_suggestion
from polyfilter.filters import box
from polyfilter.filters.runner import wire_to_tape
from polyfilter.filters.summaries import summarise
from polyfilter.filters.validation import build_custom_filter
from polyfilter.protocols.boxes import Assembly
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.model import ModelFamily
from polyfilter.registry import MethodKind, list_algorithms
from polyfilter.stockflow.model import StockFlowModel

_ONE_STOCK_MODEL = StockFlowModel({"stock": 0}, time=TimeSettings(start=0, step=1))


def build_wiring(algorithm: str | Assembly, family: ModelFamily | None = None) -> poly.Lens:
    """Return the Poly machine of `algorithm`, for drawing its wiring diagram.

    A filter is built for `family`, which is by default a Boolean network if it applies to one.
    """
    if not isinstance(algorithm, str):
        return wire_to_tape(_build_with_placeholder_boxes(algorithm))
    entries = {entry.name: entry for entry in list_algorithms()}
    if algorithm not in entries:
        suggestion = format_suggestion(algorithm, entries)
        raise InputError(f"'{algorithm}' is not a valid algorithm. {suggestion}")
    if entries[algorithm].kind is MethodKind.FILTER:
        if family is None:
            is_real = entries[algorithm].requires is Capability.REAL_STATES
            family = load_family(_ONE_STOCK_MODEL if is_real else BooleanModel())
        options = parse_filter_options(FilterArguments(algorithm), family)
        return wire_to_tape(family.build_filter_machine(options))
    wiring: poly.Lens = entries[algorithm].load_implementation().build_wiring()
    return wiring


def _build_with_placeholder_boxes(assembly: Assembly) -> poly.Lens:
    """Return the custom filter that `assembly` builds from no-op boxes, for drawing a diagram."""

    def propagate(
        key: int, particles: object, log_weights: object, model: object, row: object
    ) -> None:
        """Do nothing: this stands for a model's transition box in a wiring diagram."""

    def weigh(key: int, particles: object, log_weights: object, model: object, row: object) -> None:
        """Do nothing: this stands for a model's weighting box in a wiring diagram."""

    return build_custom_filter(assembly, box(propagate), box(weigh), box(summarise))
