"""Loading of the model and the data that a verb receives as a path or an object."""

from dataclasses import replace
from datetime import date
from os import PathLike

from polyfilter.boolean.model import BooleanModel
from polyfilter.boolean.network import Network
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.io.model_file import read_model
from polyfilter.io.tables import TableSource, read_table
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.model import ModelFamily
lazy from polyfilter.boolean.workflows.family import NetworkFamily
lazy from polyfilter.own import OwnModel
lazy from polyfilter.own.family import PythonFamily
lazy from polyfilter.stockflow.family import StockFlowFamily
lazy from polyfilter.stockflow.model import StockFlowModel
lazy from polyfilter.storage.row_merging import prepend_earlier_rows

type ModelDefinition = BooleanModel | StockFlowModel | OwnModel
type ModelSource = str | PathLike[str] | ModelDefinition | Network


def load_family(source: ModelSource) -> ModelFamily:
    """Return the `ModelFamily` (Boolean, stock-and-flow or Python) for a model path or object."""
    if isinstance(source, str | PathLike):
        if str(source).endswith(".py"):
            raise InputError(
                f"{source}: a model file is never run as Python. Run it yourself, and pass its "
                "OwnModel to the functions of `polyfilter`."
            )
        source = read_model(source)
    # In this order, a network imports no other family.
    match source:
        case BooleanModel():
            return NetworkFamily(source)
        case Network():
            return NetworkFamily(BooleanModel(source))
        case StockFlowModel():
            return StockFlowFamily(source)
        case OwnModel():
            return PythonFamily(source)
    raise InputError(f"model must be a path or a model object; got {type(source).__name__}.")


def load_data(family: ModelFamily, source: TableSource | Dataset) -> Dataset:
    """Return the columns that the model uses from the table `source`, after any `history`."""
    if isinstance(source, Dataset):
        return source
    data, history = read_model_columns(family, source), read_history(family)
    return prepend_earlier_rows(history, data) if history else data


def read_history(family: ModelFamily) -> Dataset | None:
    """Return the table of earlier rows that `[data] history` names, or None."""
    path = family.definition.data.history
    return None if path is None else read_model_columns(family, path)


def read_model_columns(
    family: ModelFamily, source: TableSource, as_of: date | None = None
) -> Dataset:
    """Read the columns that the model uses from `source`, in any version `as_of` that date."""
    model = family.definition
    columns, has_terms = (
        family.list_data_columns(),
        Capability.LIKELIHOOD_TERMS in family.capabilities,
    )
    return read_table(
        source,
        model.time,
        replace(model.data, as_of=as_of.isoformat()) if as_of else model.data,
        columns,
        allow_censored=has_terms,
        allow_replicates=has_terms,
    )
