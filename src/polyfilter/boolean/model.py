"""The definition of a Boolean model, as in its model file, before it is bound to data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from polyfilter.boolean.network import Network
from polyfilter.dataset import ESTIMATED_DEPTH_COLUMN, TableSettings, TimeSettings
from polyfilter.parameters.unknown import Unknown
from polyfilter.records import register_record

type NetworkSetting = float | Unknown | Mapping[str, NetworkSetting]
"""One value for all, or a table by gene, by series, or by series and then gene.

`WILDCARD` matches every gene. A gene or series that a table does not cover has no value.
"""

# Not a `type` statement, for which `typing.get_args` returns nothing.
ObservationKind = Literal["gaussian", "bernoulli", "poisson", "negative_binomial"]
COUNT_OBSERVATION_KINDS = ("poisson", "negative_binomial")
NETWORK_SETTINGS = ("noise", "update", "bias", "initial", "clamp")
OBSERVATION_SETTINGS = ("off", "on", "sd", "sd_off", "sd_on", "error", "size")
WILDCARD = "*"
EDGE_SIGN_LABELS = ("-1", "0", "1")
"""An edge's three values, as written in files and results."""
EDGE_DECISION_THRESHOLD = 0.9
"""A sampled edge is undecided unless one of its three values has at least this probability."""


class Edge(NamedTuple):
    """A regulatory edge between two gene names. Either end may be `WILDCARD`."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"


@register_record("boolean_model")
@dataclass(frozen=True)
class BooleanModel:
    """A network, its noise, and how its genes are measured. The fields are the file's keys.

    Without a `network`, the genes are the data's columns. `observation` holds the settings that
    the `kind` takes, such as `off`, `on` and `sd`. `known` edges are exempt from any `*`.
    `source_locations` maps a key, such as "network.noise", to its file and line, for messages.
    """

    network: Network | None = None
    noise: NetworkSetting | None = None
    update: NetworkSetting | None = None
    bias: NetworkSetting | None = None
    initial: NetworkSetting | None = None
    clamp: NetworkSetting | None = None
    inputs: tuple[str, ...] = ()
    unknown: tuple[Edge, ...] = ()
    known: tuple[Edge, ...] = ()
    regulators: tuple[str, ...] | None = None
    max_inputs: int | None = None
    expected_inputs: float | None = None
    edge_prior: Mapping[Edge, float | tuple[float, float, float]] = field(default_factory=dict)
    kind: ObservationKind = "gaussian"
    observation: Mapping[str, NetworkSetting] = field(default_factory=dict)
    depth: str | None = None
    ignore_clamped: bool | None = None
    time: TimeSettings = field(default_factory=TimeSettings)
    data: TableSettings = field(default_factory=TableSettings)
    source: str = "the model"
    source_locations: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def omits_expression_levels(self) -> bool:
        """Whether the model gives neither `off` nor `on`, so that both must be estimated."""
        return self.kind != "bernoulli" and not self.observation.keys() & {"off", "on"}

    @property
    def ignores_clamped_measurements(self) -> bool:
        """Whether measurements of clamped genes count as missing.

        A knockout may read as zero or as on, and either would bias the gene's estimated levels.
        """
        return self.omits_expression_levels if self.ignore_clamped is None else self.ignore_clamped

    @property
    def depth_column(self) -> str | None:
        """The name of the data column of size factors (sequencing depth), or None.

        For counts without `off` and `on`, it defaults to the estimated column.
        """
        is_estimated = self.kind in COUNT_OBSERVATION_KINDS and self.omits_expression_levels
        return self.depth or (ESTIMATED_DEPTH_COLUMN if is_estimated else None)

    def get_source_location(self, key: str) -> str:
        """Return the file and line at which `key` was set, as the prefix of a message."""
        return self.source_locations.get(key, self.source)
