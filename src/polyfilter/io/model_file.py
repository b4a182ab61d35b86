"""Reading and writing of model files, dispatched by model family."""

from pathlib import Path

from polyfilter.boolean.model import BooleanModel
from polyfilter.io.boolean_file import read_boolean_model, write_boolean_model
from polyfilter.io.files import IMPORTED_SUFFIXES, FilePath
from polyfilter.io.networks import read_network
from polyfilter.io.toml_document import read_toml_document

# The stock-and-flow modules are slow to import, and a Boolean model does not need them.
lazy from polyfilter.io.imported.reader import read_imported_model
lazy from polyfilter.io.stockflow_file import read_stockflow_model, write_stockflow_model
lazy from polyfilter.stockflow.model import StockFlowModel

_STOCKFLOW_TABLES = {"stocks", "flows", "variables", "parameters", "import", "strata", "components"}


def read_model(path: FilePath) -> BooleanModel | StockFlowModel:
    """Return the model in a TOML file, or in a network, Vensim or XMILE file without settings."""
    path = Path(path)
    if path.suffix.lower() in IMPORTED_SUFFIXES:
        return read_imported_model(path)
    if path.suffix.lower() != ".toml":
        return BooleanModel(network=read_network(path), source=str(path))
    document = read_toml_document(path)
    if "network" not in document.content and document.content.keys() & _STOCKFLOW_TABLES:
        return read_stockflow_model(document)
    return read_boolean_model(document)


def write_model(model: BooleanModel | StockFlowModel, directory: FilePath) -> Path:
    """Write model.toml and its network or inputs to `directory`, and return its path."""
    if isinstance(model, BooleanModel):
        return write_boolean_model(model, Path(directory))
    return write_stockflow_model(model, Path(directory))
