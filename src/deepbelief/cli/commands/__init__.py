"""The commands, one per module. The docstring of a command function is its help text."""

from collections.abc import Callable

from deepbelief.cli.commands.demo import run_demo
from deepbelief.cli.commands.evaluate import evaluate_model
from deepbelief.cli.commands.explain import show_tutorial
from deepbelief.cli.commands.export import export_model
from deepbelief.cli.commands.impute import impute_table
from deepbelief.cli.commands.inspect import inspect_file
from deepbelief.cli.commands.outliers import detect_outliers
from deepbelief.cli.commands.predict import predict_targets
from deepbelief.cli.commands.report import write_report
from deepbelief.cli.commands.sample import sample_rows
from deepbelief.cli.commands.score import score_rows
from deepbelief.cli.commands.train import train_model
from deepbelief.cli.commands.transform import transform_rows

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "inspect": inspect_file,
    "train": train_model,
    "predict": predict_targets,
    "evaluate": evaluate_model,
    "impute": impute_table,
    "outliers": detect_outliers,
    "sample": sample_rows,
    "score": score_rows,
    "transform": transform_rows,
    "report": write_report,
    "export": export_model,
    "explain": show_tutorial,
}
"""The command functions by name, in the order in which `--help` lists them."""
