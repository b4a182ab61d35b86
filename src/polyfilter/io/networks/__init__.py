"""Reading and writing of Boolean network files, with detection of their format."""

import re
from pathlib import Path
from typing import Literal

from polyfilter.boolean.network import Network
from polyfilter.dataset import TableSettings
from polyfilter.errors import InputError
from polyfilter.io.files import (
    FilePath,
    decode_text,
    emit_input_warning,
    normalise_newlines,
    read_bytes,
    write_text,
)
from polyfilter.io.grid import MAX_MEGABYTES as MAX_TABLE_MEGABYTES
from polyfilter.io.grid import WORKBOOK_SUFFIXES, CellGrid, parse_delimited_text, read_grid
from polyfilter.io.networks.bnet_writer import RULE_HEADER, format_bnet
from polyfilter.io.networks.edge_list import read_edge_list
from polyfilter.io.networks.matrix import (
    CORNER_LABEL,
    add_default_gene_names,
    find_matrix_header,
    format_matrix,
    read_matrix,
)
from polyfilter.io.networks.sif import format_sif, read_sif
lazy from polyfilter.io.networks.graphml import format_graphml, read_graphml
lazy from polyfilter.io.networks.rule_parser import read_rules
lazy from polyfilter.io.networks.sbml import read_sbml
lazy from polyfilter.io.networks.sbml_writer import format_sbml

MAX_MEGABYTES = 50
_TABLE_SUFFIXES = (".csv", ".tsv")
_RULE_SUFFIXES = (".bnet", ".bn", ".booleannet", ".boolnet")
_RULE_LIKE_LINE = re.compile(r"^[^#\n,\t]*(?:=|<-)|^[^#\n,]*,[^#\n,]*[&|!(]", re.MULTILINE)
_LOGIC_AFTER_COMMA = re.compile(r",.*([&|!(]|\b(and|or|not)\s)|,\s*([01]|true|false)\s*$", re.I)


def read_network(
    path: FilePath, matrix_rows: Literal["targets", "sources"] | None = None
) -> Network:
    """Return the network in a file of rules, SBML-qual, GraphML, SIF, edges or a signed matrix.

    The format is detected from the suffix and content of `path`. `matrix_rows` states whether the
    rows of a matrix are targets or sources. Assumptions about ambiguous input are reported as
    `InputWarning`, and invalid or unsupported input raises `InputError`.
    """
    path = Path(path)
    source, suffix = str(path), path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _read_grid_network(read_grid(path, TableSettings()), matrix_rows)
    content = read_bytes(path, MAX_TABLE_MEGABYTES if suffix in _TABLE_SUFFIXES else MAX_MEGABYTES)
    if suffix == ".graphml":
        return read_graphml(content, source)
    if suffix in (".sbml", ".xml") or re.match(rb"(\xef\xbb\xbf)?\s*<(\?xml|!|sbml)", content):
        return read_sbml(content, path)
    text = decode_text(content, path)
    if suffix == ".sif":
        return read_sif(normalise_newlines(text), source)
    if suffix in _RULE_SUFFIXES or _is_rule_text(normalise_newlines(text), suffix):
        return read_rules(normalise_newlines(text), source)
    if suffix not in _TABLE_SUFFIXES and re.search(r"\w[ \t]*-+[>|][ \t]*\w", text):
        return read_sif(normalise_newlines(text), source)
    return _read_grid_network(parse_delimited_text(text, source), matrix_rows)


def _is_rule_text(text: str, suffix: str) -> bool:
    """Return whether the first lines of `text` are logic rules, rather than edges or a matrix."""
    lines = [line for line in text.split("\n", 500)[:500] if line.strip()[:1] not in ("", "#")]
    if text.startswith(CORNER_LABEL):
        return False
    if any(RULE_HEADER.match(line) for line in lines[:5]):
        return True
    # Rules that only copy genes look like unsigned edges, so one operator or constant decides.
    has_two_fields = all(
        re.fullmatch(r"\s*[^\W\d][\w.+-]*\s*,[^,;\t]*", line.replace(",\t", ",")) for line in lines
    )
    if has_two_fields and any(map(_LOGIC_AFTER_COMMA.search, lines)):
        return True
    if suffix in _TABLE_SUFFIXES:
        return False
    return 4 * sum(_RULE_LIKE_LINE.match(line) is not None for line in lines) > len(lines)


def _read_grid_network(grid: CellGrid, matrix_rows: str | None) -> Network:
    """Return the network in `grid`, which is a signed matrix or an edge list."""
    grid = add_default_gene_names(grid)
    header_index = find_matrix_header(grid)
    return (
        read_edge_list(grid)
        if header_index is None
        else read_matrix(grid, header_index, matrix_rows)
    )


def write_network(network: Network, path: FilePath) -> None:
    """Write `network` in the format of the suffix of `path`.

    .bnet, .sbml (or .xml) and .graphml keep the function of every rule, .sif the edges and signs,
    and .csv the weights and biases of threshold rules.
    """
    path = Path(path)
    match path.suffix.lower():
        case ".bnet":
            text = format_bnet(network, str(path))
        case ".sbml" | ".xml":
            text = format_sbml(network, str(path))
        case ".graphml":
            text = format_graphml(network, str(path))
        case ".csv":
            text = format_matrix(network, str(path))
        case ".sif":
            text, altered_genes = format_sif(network)
            if altered_genes:
                emit_input_warning(
                    f"{path}: SIF holds only edges and signs, so {len(altered_genes)} of the "
                    f"rules, such as that of '{altered_genes[0]}', are not preserved. "
                    "Write .bnet to keep them."
                )
        case _:
            raise InputError(
                f"{path}: the suffix must be .bnet, .sbml, .graphml, .sif or .csv, to select "
                "the format."
            )
    write_text(path, text)
