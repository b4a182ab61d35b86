"""A stock-and-flow model as its file defines it, before it is bound to data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from polyfilter.codegen.expressions import Expression
from polyfilter.dataset import Dataset, TableSettings, TimeSettings
from polyfilter.parameters.unknown import ParameterSetting
from polyfilter.records import register_record
from polyfilter.timeline.spec import ImportedClock, Interpolation

type Formula = str | float | Expression


@register_record("flow")
@dataclass(frozen=True)
class Flow:
    """Moves an amount out of `source`, into `target`, or both. Give one of three kinds.

    A `hazard` moves each individual of the source independently, `arrivals` is the rate of a
    Poisson process, and `rate` is continuous, with Brownian `noise` if that is given. The
    stocks in `also_to`, such as a running count of cases, gain the same amount as the target.
    `whole` applies only to an imported flow, and converts it to a hazard. With `stages`, the time
    to a hazard has an Erlang distribution of that shape, and the same mean.
    """

    source: str | None = None
    target: str | None = None
    hazard: Formula | None = None
    arrivals: Formula | None = None
    rate: Formula | None = None
    noise: Formula | None = None
    also_to: tuple[str, ...] = ()
    whole: bool = False
    stages: int = 1


@register_record("reporting")
@dataclass(frozen=True)
class Reporting:
    """How the events of one observed column reach the data.

    `delay` is the time from an event to the row that counts it: a distribution, up to `max_delay`,
    or weights for 0, 1, 2 and so on time units. `truncation` is the time until the row's value
    includes it: a distribution, with data that were extracted `lag` after their last row, or the
    known fractions of the last value, the one before, and so on. `weekday` has seven weights, from
    Monday.
    """

    delay: Formula | Sequence[Formula] | None = None
    max_delay: float | None = None
    truncation: Formula | Sequence[Formula] | None = None
    lag: Formula | None = None
    weekday: Sequence[Formula] | None = None


@register_record("stock_flow_model")
@dataclass(frozen=True)
class StockFlowModel:
    """A stock-and-flow model, with a field for each table of its file.

    `source_locations` maps a key, such as "flows.birth", to its file and line. `data_inputs`
    are columns of the data that serve as inputs, and `interpolation` is by input. `diagram` has
    the stocks of each component, which are drawn together.

    >>> decay = StockFlowModel(
    ...     parameters={"mu": 0.1},
    ...     stocks={"alive": 1000},
    ...     flows={"death": Flow(source="alive", hazard="mu")},
    ...     observations={"deaths": "binomial(n=death, p=0.8)"},
    ...     time=TimeSettings(start=0, step=0.25),
    ... )
    """

    stocks: Mapping[str, Formula | ParameterSetting] = field(default_factory=dict)
    flows: Mapping[str, Flow] = field(default_factory=dict)
    variables: Mapping[str, Formula] = field(default_factory=dict)
    observations: Mapping[str, Formula] = field(default_factory=dict)
    parameters: Mapping[str, ParameterSetting] = field(default_factory=dict)
    inputs: Dataset | None = None
    time: TimeSettings = field(default_factory=TimeSettings)
    data: TableSettings = field(default_factory=TableSettings)
    source: str = "the model"
    source_locations: Mapping[str, str] = field(default_factory=dict, compare=False)
    lookups: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    updates: Mapping[str, Formula] = field(default_factory=dict)
    clock: ImportedClock | None = None
    data_inputs: tuple[str, ...] = ()
    interpolation: Mapping[str, Interpolation] = field(default_factory=dict)
    reporting: Mapping[str, Reporting] = field(default_factory=dict)
    diagram: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The columns of `inputs`, and then the `data_inputs`."""
        return (*(self.inputs.columns if self.inputs else ()), *self.data_inputs)

    def format_source_location(self, table: str, name: str | None = None) -> str:
        """Return the prefix of an error message about the entry `name`, or about `table`."""
        if name is None:
            return f"{self.source_locations.get(table, self.source)}, [{table}]"
        location = self.source_locations.get(f"{table}.{name}") or self.source_locations.get(
            table, self.source
        )
        return f"{location}, [{table}] {name}"
