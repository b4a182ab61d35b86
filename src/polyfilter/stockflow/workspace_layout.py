"""The assignment of a model's names to rows, which are the indices of its IR variables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyfilter.codegen.expressions import list_random_draws
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.stockflow.equations import StockFlowEquations


class ColumnTotal(NamedTuple):
    """The total of `flow` over the window of a report of `stream`.

    Row value number `carry_index` says whether it carries over into an interval.
    """

    stream: str
    flow: str
    carry_index: int

    @property
    def name(self) -> str:
        """The hidden variable name under which this flow's total for one column is stored."""
        return f"{HIDDEN_NAME_PREFIX}total of {self.flow} for {self.stream}"


class WorkspaceLayout:
    """The per-particle rows of a model. Particles keep as many leading rows as a run needs.

    In order: the stocks, the `column_totals` of the `accumulating_streams`, the rest of
    `likelihood_names`, the rest of `stored_names`, each stream's simulated observation, and the
    `varying` parameters. `variable_rows` are the rows of the reported names, and
    `observation_rows` those of the observations.
    """

    def __init__(
        self,
        equations: StockFlowEquations,
        varying: Sequence[str],
        accumulating_streams: Sequence[int] = (),
    ) -> None:
        streams = [list(equations.observations)[index] for index in accumulating_streams]
        self.column_totals = [
            ColumnTotal(stream, flow, carry_index)
            for carry_index, stream in enumerate(streams)
            for flow in equations.list_observed_flows(stream)
        ]
        state_names = [*equations.stocks, *(total.name for total in self.column_totals)]
        self.state_row_count = len(state_names)
        # An observation reads a parameter directly, but can read a flow total only from a row.
        stored = (set(equations.reported_names) - set(equations.parameters)) | set(equations.flows)
        # Recomputing a hidden draw for each of its uses would give it several values.
        stored |= {name for name, tree in equations.variables.items() if list_random_draws(tree)}
        dependencies = equations.list_dependencies(equations.observations.values())
        self.likelihood_names = tuple(
            dict.fromkeys([*state_names, *filter(stored.__contains__, dependencies)])
        )
        self.stored_names = tuple(
            dict.fromkeys(
                [
                    *self.likelihood_names,
                    *equations.reported_names,
                    *equations.list_reported_flows(),
                ]
            )
        )
        self.first_varying_row = len(self.stored_names) + len(equations.observations)
        self.row_by_name = {name: row for row, name in enumerate(self.stored_names)}
        self.varying_row_by_name = {
            name: row for row, name in enumerate(varying, self.first_varying_row)
        }
        self.variable_rows = np.array([self.row_by_name[name] for name in equations.reported_names])
        self.observation_rows = np.arange(len(self.stored_names), self.first_varying_row)
        self.n_rows = self.first_varying_row + len(varying)
