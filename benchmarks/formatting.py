"""Markdown tables and number formats."""

import numpy as np


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*column_names):
    print()
    print_row(*column_names)
    print("|---" * len(column_names) + "|")


def format_two_digits(number):
    """Format `number` with two significant digits and no exponent."""
    return np.format_float_positional(number, 2, fractional=False, trim="-")
