"""Comparison of the manual's reference tables with the code."""

import inspect
import re
from dataclasses import fields, is_dataclass
from pkgutil import resolve_name

import pytest
from manual.pages import PAGES, ROOT, list_code_spans, read_page, read_table_rows

import polyfilter
from polyfilter.api.results import RESULT_CLASSES, SampleResult
from polyfilter.cli.commands import app
from polyfilter.cli.options import PYTHON_ONLY_PARAMETERS

COMMANDS = app.commands


def resolve_package_name(name):
    return resolve_name(f"polyfilter.{name}")


def list_parameters(command, kind):
    return [
        parameter for parameter in COMMANDS[command].params if parameter.param_type_name == kind
    ]


def test_command_table_matches_commands_and_arguments():
    def iterate_argument_labels(command):
        for argument in list_parameters(command, "argument"):
            name = (argument.metavar or argument.name).upper().strip("[]")
            yield name if argument.required else f"[{name}]"

    documented = [
        list_code_spans(row[0])[0] for row in read_table_rows("docs/commands.md", "Command")
    ]
    assert sorted(documented) == sorted(
        " ".join([name, *iterate_argument_labels(name)]) for name in COMMANDS
    )


def test_option_table_matches_commands_and_choices():
    documented = {
        (command, option): meaning
        for options, commands, meaning in read_table_rows("docs/commands.md", "Option")
        for option in list_code_spans(options)
        for command in commands.split(", ")
    }
    actual = {
        (command, f"{flag} {option.metavar or ''}".strip()): option
        for command in COMMANDS
        for option in list_parameters(command, "option")
        for flag in option.opts + option.secondary_opts
    }
    assert documented.keys() == actual.keys()
    for key, option in actual.items():
        if option.metavar == "NAME":
            # The help lists the choices, after any colon and with any remarks in brackets.
            choices = re.findall(r"\w+", re.sub(r".*:|\(.*?\)|\bor\b", "", option.help))
            assert set(list_code_spans(documented[key])) == set(choices), key


@pytest.mark.parametrize("page", PAGES)
def test_mentioned_options_exist(page):
    options = [option for command in (app, *COMMANDS.values()) for option in command.params]
    flags = {flag for option in options for flag in option.opts + option.secondary_opts}
    external_flags = {"--host", "--peer"}
    spans = re.findall(
        r"^polyfilter .*|`(?:polyfilter |\w+ )?--.*?`", read_page(page), re.MULTILINE
    )
    mentioned_flags = set(re.findall(r"--[\w-]+", " ".join(spans)))
    assert mentioned_flags - flags - external_flags - {"--help"} == set()


@pytest.mark.parametrize(
    ("page", "source"),
    [
        ("gene-networks", "boolean.model.BooleanModel"),
        ("gene-networks", "boolean.observation.OBSERVATION_FAMILIES"),
        ("data-files", "dataset.TableSettings"),
        ("stock-and-flow", "codegen.language_builtins.FUNCTIONS"),
        ("stock-and-flow", "codegen.language_builtins.ALL_DISTRIBUTIONS"),
        ("stock-and-flow", "codegen.language_builtins.SPLINE_FUNCTIONS"),
        ("reporting", "stockflow.model.Reporting"),
    ],
)
def test_model_file_keywords_are_documented(page, source):
    target = resolve_package_name(source)
    words = {field.name for field in fields(target)} if is_dataclass(target) else set(target)
    spans = re.findall(r"`([^`\n]+)`", read_page(f"docs/{page}.md"))
    internal_fields = {"source", "source_locations", "data"}
    assert words - internal_fields - set(re.findall(r"\w+", " ".join(spans))) == set()


def test_environment_table_matches_source():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("src/**/*.py"))
    documented = {
        list_code_spans(row[0])[0] for row in read_table_rows("docs/commands.md", "Variable")
    }
    assert documented == set(re.findall(r"POLYFILTER_\w+", source))


@pytest.mark.parametrize("verb", COMMANDS)
def test_function_parameters_match_command_parameters(verb):
    keywords = inspect.signature(resolve_package_name(verb)).parameters.keys() - set(
        PYTHON_ONLY_PARAMETERS
    )
    assert keywords == {parameter.name for parameter in COMMANDS[verb].params} - {"json"}


def format_signature(function, omit_keywords):
    """Return the unannotated signature, with `...` for keyword-only ones if `omit_keywords`."""
    parameters = inspect.signature(function).parameters.values()
    unannotated = [
        parameter.replace(annotation=parameter.empty)
        for parameter in parameters
        if parameter.name != "self"
    ]
    text = str(inspect.Signature(unannotated))
    return re.sub(r"\*, .*", "...)", text) if omit_keywords else text


def check_documented_calls(header, resolve):
    """Check the signatures in the first column of the API table `header`, and return the names."""
    names = set()
    for call in (
        span for row in read_table_rows("docs/api.md", header) for span in list_code_spans(row[0])
    ):
        name, bracket, _ = call.partition("(")
        target = resolve(name)
        if bracket:
            assert call == name + format_signature(target, "..." in call and name in COMMANDS)
        names.add(name)
    return names


def list_public_names(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_function_table_matches_signatures():
    methods = {f"Online.{name}" for name in list_public_names(polyfilter.Online)}
    expected = {*polyfilter.__all__, *methods} - {"InputError"}
    assert check_documented_calls("Call", resolve_package_name) == expected
    assert check_documented_calls("Submodule name", resolve_package_name)


@pytest.mark.parametrize(("header", "part"), [("Field", "summary"), ("Table", "table")])
def test_result_tables_match_result_fields(header, part):
    documented = {
        (verb, name)
        for names, verbs, _ in read_table_rows("docs/api.md", header)
        for name in list_code_spans(names)
        for verb in verbs.split(", ")
    }
    assert documented == {
        (verb, name)
        for verb in RESULT_CLASSES
        for name in RESULT_CLASSES[verb].list_field_names(part)
    }


def test_result_methods_are_documented():
    fields = {*SampleResult.list_field_names("summary"), *SampleResult.list_field_names("table")}
    plots = re.findall(r"`(plot_\w+)(\(.*?\))`", read_page("docs/results.md"))
    for name, arguments in plots:
        assert arguments == format_signature(getattr(SampleResult, name), False).replace(
            "=None", ""
        )
    documented = (
        check_documented_calls("Member", lambda name: getattr(SampleResult, name))
        | dict(plots).keys()
    )
    internal_names = {"continuation", "list_field_names", "verb"}
    assert documented == list_public_names(SampleResult) - fields - internal_names


@pytest.mark.parametrize(
    ("paper", "equations"),
    [
        ("Kernel", [str(n) for n in range(1, 28)]),
        ("Poly", [*(f"3.{n}" for n in range(1, 9)), "`φ^{◁k}`"]),
    ],
)
def test_equation_table_names_function_and_test_for_each_equation(paper, equations):
    rows = read_table_rows("docs/methods.md", paper, "Content", "Function", "Test")
    assert sorted(number for row in rows for number in row[0].split(", ")) == sorted(equations)
    for _, _, function, test in rows:
        (name,) = list_code_spans(function)
        # The path must name the defining module, not one that imports the function.
        module_name = f"polyfilter.{name.rpartition('.')[0]}"
        assert getattr(resolve_package_name(name), "__module__", module_name) == module_name, name
        assert list_code_spans(test)[0].startswith("test_")


def test_tests_named_in_methods_page_exist():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    named = set(re.findall(r"`(test_\w+)`", read_page("docs/methods.md")))
    assert named - set(re.findall(r"^def (test_\w+)", source, re.MULTILINE)) == set()


def test_paths_named_in_architecture_page_exist():
    text = read_page("docs/architecture.md")
    packages = "|".join(
        name
        for row in read_table_rows("docs/architecture.md", "Package")
        for name in list_code_spans(row[0])
    )
    for name in re.findall(rf"`((?:{packages})\.[\w.]+)`", text):
        assert resolve_package_name(name)
    assert [path for path in re.findall(r"`(tests/.*?)`", text) if not (ROOT / path).exists()] == []


LIMIT_CONSTANTS = {
    "A model on a GPU": ["stockflow.cuda_program.MAX_INSTRUCTION_COUNT"],
    "Genes in a network": ["io.networks.construction.MAX_GENE_COUNT"],
    "Genes in the exact filter": ["boolean.states.exact.plan.MAX_EXACT_GENE_COUNT"],
    "One rule": ["boolean.circuit.MAX_REGULATOR_COUNT", "boolean.circuit.MAX_NODE_COUNT"],
    "Nesting in a rule": [
        "io.networks.construction.MAX_NESTING_DEPTH",
        "io.networks.rule_parser.MAX_BRACKET_DEPTH",
    ],
    "A signed gene, `maj` or `xor` expanded to logic": ["io.networks.thresholds.MAX_TERM_COUNT"],
    "Unknown edges": [
        "boolean.rules.open_rules.MAX_UNKNOWN_EDGES",
        "boolean.workflows.estimation.MAX_BLACK_BOX_EDGE_COUNT",
        "boolean.rules.open_rules.MAX_LOGIC_EDGES",
    ],
    "Unknown edges with `--profile`": ["boolean.workflows.profile_target.MAX_PROFILE_EDGE_COUNT"],
    "Listed attractors": [
        "boolean.analysis.packed_states.MAX_ATTRACTOR_COUNT",
        "boolean.analysis.attractors.MAX_STATES_PER_ATTRACTOR",
        "boolean.analysis.attractors.MAX_LISTED_STATE_COUNT",
    ],
    "Genes in an exhaustive search for attractors": [
        "boolean.analysis.synchronous.MAX_ENUMERATED_GENE_COUNT"
    ],
    "Asynchronous attractors": [
        "boolean.analysis.asynchronous.MAX_SYMBOLIC_NODE_COUNT",
        "boolean.analysis.asynchronous.MAX_EXPRESSION_LENGTH",
    ],
    "Sets of clamps in `screen` or `design`": ["boolean.analysis.ensemble.MAX_CLAMP_SET_COUNT"],
    "Rows of an experiment in `design`": [
        "boolean.analysis.experiment_design.MAX_EXPERIMENT_ROW_COUNT"
    ],
    "Models in an exhaustive search": ["inference.evaluation_index.MAX_ENUMERABLE_POINTS"],
    "Steps of a network, including unobserved ones": ["boolean.schedule.MAX_STEP_COUNT"],
    "Steps of a stock-and-flow model": ["timeline.construction.MAX_STEP_COUNT"],
    "Steps between two rows": [
        "continuous.step_control.MAX_STEPS_PER_INTERVAL",
        "backends.cpu.adaptive_solver.MAX_ATTEMPT_COUNT",
    ],
    "Coupled variables in the Kalman filter": [
        "stockflow.linear_gaussian.MAX_COUPLED_VARIABLE_COUNT"
    ],
    "Results in `compare`": ["api.result_combination.MAX_RESULT_COUNT"],
    "A forecast": [
        "forecasting.quantile_levels.MAX_LEVEL_COUNT",
        "api.forecasting.MAX_PATH_COUNT",
        "api.forecasting.MAX_THRESHOLD_COUNT",
    ],
    "A backtest": ["scoring.origins.MAX_ORIGIN_COUNT", "api.result_combination.MAX_RESULT_COUNT"],
    "An expression": [
        "codegen.expression_parser.MAX_EXPRESSION_LENGTH",
        "codegen.expression_parser.MAX_EXPRESSION_DEPTH",
    ],
    "An imported equation": [
        "io.imported.equation_parser.MAX_CHARACTERS",
        "io.imported.equation_parser.MAX_NESTING",
    ],
    "Groups in a stratum or subscript": ["io.strata.MAX_LABEL_COUNT"],
    "A model with its strata expanded": ["io.strata.MAX_TERM_COUNT"],
    "Stages of a flow": ["stockflow.erlang_stages.MAX_STAGE_COUNT"],
    "Entries of a list in `[reporting]`": ["stockflow.reporting.MAX_LIST_LENGTH"],
    "Coefficients of a spline": ["codegen.splines.MAX_COEFFICIENT_COUNT"],
    "Components of a model": [
        "io.stockflow_file.MAX_COMPONENT_COUNT",
        "io.stockflow_file.MAX_COMPONENT_DEPTH",
    ],
    "A plan of scenarios": [
        "io.scenario_file.MAX_SCENARIO_COUNT",
        "io.scenario_file.MAX_INTERVENTION_COUNT",
    ],
    "A model file": ["io.toml_document.MAX_MEGABYTES", "io.imported.reader.MAX_MEGABYTES"],
    "A network file": ["io.networks.rule_parser.MAX_MEGABYTES", "io.networks.MAX_MEGABYTES"],
    "A table, or a decompressed workbook": ["io.grid.MAX_MEGABYTES"],
    "Nesting in XML": ["io.xml_validation.MAX_NESTING_DEPTH"],
}
"""For each row of the size read_table_rows, the constants that its first numbers state."""


def test_size_table_matches_constants():
    rows = dict(read_table_rows("docs/limits.md", "Quantity", "Maximum"))
    assert rows.keys() == LIMIT_CONSTANTS.keys()
    for quantity, names in LIMIT_CONSTANTS.items():
        stated = [int(number) for number in re.findall(r"\d+", rows[quantity].replace(",", ""))]
        assert stated[: len(names)] == [resolve_package_name(name) for name in names], quantity
