"""Round trips through SBML-qual and GraphML, and what other tools read from them."""

from xml.etree import ElementTree

import biodivine_aeon as aeon
import libsbml
import pytest
from boolean.analysis.enumeration import evaluate_rule, list_states

from polyfilter import InputError
from polyfilter.boolean.network import And, Constant, Gene, Network, Not, Or, Threshold
from polyfilter.io.networks import read_network, write_network

RULES = (
    Or((And((Gene(1), Not(Gene(2)))), And((Not(Gene(1)), Gene(2))))),
    Threshold(((0, 2.0), (3, -1.0), (4, -1.0)), 0.0),
    Constant(True),
    Constant(False),
    Gene(4),
    Not(And((Gene(0), Constant(True), Or((Gene(5), Or(())))))),
)
PLAIN_NAMES = tuple("ABCDEF")
UNUSUAL_NAMES = ("NF-κB", "node_1", 'a <b> & "c"', "5'UTR, x", "and", "s1")
SUFFIXES = (".sbml", ".graphml")


def list_successors(network):
    states = list_states(len(network.genes))
    return [evaluate_rule(rule, states).tolist() for rule in network.rules]


@pytest.mark.parametrize("suffix", [".bnet", *SUFFIXES])
@pytest.mark.parametrize("names", [PLAIN_NAMES, UNUSUAL_NAMES])
def test_round_trip_preserves_names_and_functions(tmp_path, names, suffix):
    network = Network(names, RULES)
    write_network(network, tmp_path / f"network{suffix}")
    result = read_network(tmp_path / f"network{suffix}")
    assert (result.genes, list_successors(result)) == (names, list_successors(network))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_preserves_public_rules(shared, tmp_path, suffix):
    for path in sorted((shared / "corpus/networks/bnet").glob("bbm0[0-3]*")):
        write_network(network := read_network(path), tmp_path / f"network{suffix}")
        assert read_network(tmp_path / f"network{suffix}") == network, path


def test_sbml_passes_libsbml_validation(tmp_path):
    write_network(Network(UNUSUAL_NAMES, RULES), tmp_path / "network.sbml")
    document = libsbml.readSBMLFromFile(str(tmp_path / "network.sbml"))
    document.checkConsistency()
    assert document.getNumErrors(libsbml.LIBSBML_SEV_ERROR) == 0, document.getErrorLog().toString()


def test_aeon_reads_same_functions_from_sbml(tmp_path):
    network = Network(PLAIN_NAMES, RULES)
    write_network(network, tmp_path / "network.sbml")
    graph = aeon.AsynchronousGraph(aeon.BooleanNetwork.from_file(str(tmp_path / "network.sbml")))
    variables = graph.symbolic_context().bdd_variable_set()
    states = [aeon.BddValuation(variables, state) for state in list_states(6).tolist()]
    outputs = [list(map(graph.mk_update_function(name), states)) for name in PLAIN_NAMES]
    assert outputs == list_successors(network)


def test_graphml_has_signed_edges(tmp_path):
    write_network(Network(PLAIN_NAMES, RULES), tmp_path / "network.graphml")
    edges = ElementTree.parse(tmp_path / "network.graphml").iterfind("{*}graph/{*}edge")
    signs = {edge.get("source")[1] + edge.get("target")[1]: edge[0].text for edge in edges}
    assert signs == (
        dict.fromkeys(["10", "20"], "dual")
        | dict.fromkeys(["01", "44"], "positive")
        | dict.fromkeys(["31", "41", "05", "55"], "negative")
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_export_rejects_control_character_in_name(tmp_path, suffix):
    with pytest.raises(InputError, match="XML cannot hold"):
        write_network(Network(("A\x01",), (Gene(0),)), tmp_path / f"network{suffix}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<graphml><graph><node id="a"/></graph></graphml>', "node 'a' has no attribute"),
        ("<graphml><graph/></graphml>", "network.graphml"),
        ("<graphml>", "not well formed"),
    ],
)
def test_read_graphml_rejects_file_without_rules(tmp_path, text, message):
    (tmp_path / "network.graphml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_network(tmp_path / "network.graphml")
