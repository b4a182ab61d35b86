"""The choice of the processor on which a verb runs its model."""

from polyfilter.api.arguments import RunArguments
from polyfilter.errors import InputError
from polyfilter.protocols.model import ModelFamily
lazy from polyfilter.stockflow.family import StockFlowFamily

CPU, CUDA = "cpu", "cuda"


def select_device(family: ModelFamily, arguments: RunArguments) -> None:
    """Move `family` to the device in `arguments`, or raise `InputError` if it cannot run there."""
    if arguments.device not in (CPU, CUDA):
        raise InputError(f"device must be '{CPU}' or '{CUDA}'; got {arguments.device!r}.")
    if arguments.device == CPU:
        return
    if not isinstance(family, StockFlowFamily):
        raise InputError(
            f"--device cuda runs only stock-and-flow and imported models; got a {family.name} "
            "model. Use --device cpu."
        )
    if arguments.executor is not None or arguments.scheduler is not None:
        option = "--scheduler" if arguments.executor is None else "executor"
        raise InputError(f"--device cuda uses this machine's GPU, so omit {option}.")
    family.move_to_gpu()
