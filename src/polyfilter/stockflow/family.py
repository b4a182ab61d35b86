"""The `ModelFamily` of stock-and-flow models."""

from pathlib import Path

lazy import pandas as pd

from polyfilter.continuous.family import ContinuousFamily
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.forecast_samples import ForecastSamples
from polyfilter.protocols.options import FilterOptions, ForecastOptions
from polyfilter.stockflow.model import StockFlowModel
from polyfilter.stockflow.system import StockFlowSystem
lazy from polyfilter.continuous.parameter_draws import create_fixed_draws
lazy from polyfilter.continuous.stored_draws import ParameterDraw
lazy from polyfilter.stockflow.cuda_system import CudaSystem, open_gpu
lazy from polyfilter.stockflow.nowcast_paths import simulate_final_values
lazy from polyfilter.stockflow.nowcasts import tabulate_nowcast


class StockFlowFamily(ContinuousFamily):
    """The verbs' view of a `StockFlowModel`."""

    name, python_code = "stock-and-flow", None

    def __init__(self, model: StockFlowModel) -> None:
        super().__init__(StockFlowSystem(model))
        if self.system.timeline_spec.is_truncated:
            self.capabilities = self.capabilities | {Capability.RIGHT_TRUNCATION}

    def move_to_gpu(self) -> None:
        """Make every later run use the GPU. Raise `InputError` if there is none that works."""
        self.system = CudaSystem(open_gpu(), StockFlowSystem(self.definition))

    def tabulate_nowcast(self, result: Continuation, run: RunContext) -> pd.DataFrame | None:
        """Return the final values of the incomplete rows, under the parameters of `result`."""
        return tabulate_nowcast(self._find_nowcast_draws(result, run), run)

    def simulate_final_values(
        self, result: Continuation, options: ForecastOptions, run: RunContext
    ) -> ForecastSamples:
        """Return paths of the observed columns, jointly over incomplete rows and the horizon."""
        return simulate_final_values(self._find_nowcast_draws(result, run), options, run)

    def _find_nowcast_draws(self, result: Continuation, run: RunContext) -> list[ParameterDraw]:
        """Return equally weighted draws of the parameters of `result`."""
        particle_count = result.filter_settings and result.filter_settings.options.particle_count
        options = FilterOptions(particle_count=particle_count)
        model = self.bind_data(result.data, result.assignments, options, result)
        if result.model_state.get("posterior") or result.model_state.get("fitted"):
            return model.find_parameter_draws(run, 1).draws
        # The filter ran at the model's values, even those that have a prior.
        return create_fixed_draws(model.problem, particle_count, 1, run).draws

    def list_data_columns(self) -> list[str]:
        """Return the columns to read from a table. At least one must be observed."""
        model = self.definition
        if model.observations:
            return super().list_data_columns()
        fix = "Add a table [observations]"
        if model.clock and not model.source.lower().endswith(".toml"):
            fix = (
                f'Write a model.toml with [import] file = "{Path(model.source).name}", as in '
                "`polyfilter example weekly-cases`. Give it a table [observations]"
            )
        raise InputError(
            f"{model.source}: nothing links this model to data. {fix} with a line for each column, "
            'such as cases = "poisson(mean=infection)".'
        )
