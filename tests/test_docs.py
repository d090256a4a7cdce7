"""Tests that run the documentation's code blocks on synthetic files, and the example scripts."""

import re
import runpy
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from matplotlib import pyplot

from deepbelief.units import UNIT_TYPES
from tests.doc_fixtures import write_doc_fixtures

PROJECT_ROOT = Path(__file__).parents[1]
PAGES = [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
PYPROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
ONNXRUNTIME_IMPORT_PATTERN = re.compile(r"^(import|from) onnxruntime\b", re.MULTILINE)

# For each example script, the minimum and maximum of the variables that hold its metrics.
EXAMPLE_BOUNDS = {
    "few_labels.py": {"accuracy": (0.85, 1)},
    "imputing.py": {"standardized_rmse": (0, 0.65)},
    "spins.py": {"correlation_error": (-0.03, 0.03), "log_likelihood_error": (-0.25, 0.25)},
}


def read_code_blocks(page):
    """Return the (language, code) pairs of the fenced blocks in `page`."""
    return CODE_BLOCK_PATTERN.findall(page.read_text("utf-8"))


def make_page_parameter(page):
    marks = [pytest.mark.torch] if page.stem == "scaling" else []
    return pytest.param(page, id=page.name, marks=marks)


def run_shell_line(run_command, line):
    """Run the command in `line`. For `make` and `pip`, only check the target or the extras."""
    match line.split():
        case ["deepbelief", *arguments]:
            run_command(" ".join(arguments))
        case ["torchrun", *arguments]:
            subprocess.run([sys.executable, "-m", "torch.distributed.run", *arguments], check=True)
        case ["make", target]:
            assert f"\n{target}:" in (PROJECT_ROOT / "Makefile").read_text()
        case ["pip", "install", requirement]:
            assert set(re.findall(r"\w+", requirement)) <= EXTRAS.keys()
        case _:
            pytest.fail(f"Unsupported command in the documentation: {line!r}.")


@pytest.fixture
def reset_global_state():
    """Close the figures and unregister the unit types that a test creates."""
    initial_kinds = set(UNIT_TYPES)
    yield
    pyplot.close("all")
    for kind in UNIT_TYPES.keys() - initial_kinds:
        del UNIT_TYPES[kind]


@pytest.mark.usefixtures("reset_global_state")
@pytest.mark.filterwarnings("error::UserWarning", "default:These columns are ignored")
@pytest.mark.parametrize(
    "page", [make_page_parameter(page) for page in PAGES if read_code_blocks(page)]
)
def test_code_blocks_run_without_errors(page, run_command, subtests):
    write_doc_fixtures()
    namespace = {}
    for language, code in read_code_blocks(page):
        if ONNXRUNTIME_IMPORT_PATTERN.search(code) and find_spec("onnxruntime") is None:
            # Skipping a subtest reports this block as skipped and still runs the remaining blocks.
            with subtests.test("onnxruntime block"):
                pytest.skip("onnxruntime is not installed")
        elif language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                run_shell_line(run_command, line.partition("#")[0])


@pytest.mark.parametrize(
    "script", sorted(PROJECT_ROOT.glob("examples/*.py")), ids=lambda script: script.name
)
def test_example_metrics_are_within_bounds(script):
    metric_bounds = EXAMPLE_BOUNDS[script.name]
    script_globals = runpy.run_path(str(script))
    for name, (minimum, maximum) in metric_bounds.items():
        assert minimum <= script_globals[name] <= maximum, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\(([^):#]+)[)#]", page.read_text("utf-8"))
    broken_targets = [target for target in targets if not (page.parent / target).exists()]
    assert broken_targets == []
