"""The command-line arguments that the benchmarks have in common."""

import argparse
from pathlib import Path


def make_parser(description, benchmarks=None, *, requires_data=True):
    """Create a parser whose `--only` option selects among the keys of `benchmarks`."""
    parser = argparse.ArgumentParser(description=description)
    if requires_data:
        parser.add_argument("data_directory", type=Path, help="the directory of the data sets")
        parser.add_argument("--device", default="cpu", help="the device of the estimators")
    if benchmarks is not None:
        parser.add_argument(
            "--only",
            nargs="+",
            choices=benchmarks,
            default=benchmarks,
            help="the benchmarks to run",
        )
    return parser
