"""Declarations of the arguments and flags shared by several commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepbelief.cli.flag_references import SEPARATORS_BY_NAME, ParameterAliases
from deepbelief.cli.option_groups import OptionGroup
from deepbelief.exceptions import InputError
from deepbelief.io.options import ReadOptions

_DATA_ARGUMENT = Argument(
    metavar="DATA",
    help="A delimited text, Excel, Parquet, .npy, .npz, IDX or aligned FASTA file, optionally "
    "gzipped, or a directory of such shards; - is standard input. For speech: audio files, "
    "directories of them, or a Kaldi .ark or .scp file.",
)

DataLocation = Annotated[str, _DATA_ARGUMENT, ParameterAliases(("X",))]
DataLocations = Annotated[list[str], _DATA_ARGUMENT, ParameterAliases(("X",))]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file written by train.")]
TableOutputPath = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write a .csv, .tsv, .xlsx, .parquet or .npy file instead of standard output.",
    ),
]
LabelsLocation = Annotated[
    str | None,
    Option("--labels", metavar="FILE", help="A file with the target of each row."),
    ParameterAliases(("y",)),
]
TargetColumns = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="COLUMN",
        help="The target column: a name, an index from 0, or -1 for the last. Repeatable.",
    ),
    ParameterAliases(("y",)),
]
CategoricalColumns = Annotated[
    list[str] | None,
    Option("--categorical", metavar="COLUMNS", help="Numeric columns to treat as categorical."),
]
Device = Annotated[str, Option("--device", help="cpu, cuda, cuda:N, mps or torch:cpu.")]
Seed = Annotated[int | None, Option("--seed", min=0, help="Random seed, for reproducible results.")]


def parse_column_list(flag_values: list[str] | None) -> tuple[str, ...]:
    """Return the columns of a repeatable flag whose values are comma-separated lists."""
    columns = (column.strip() for column in ",".join(flag_values or ()).split(","))
    return tuple(column for column in columns if column)


def get_single_location(locations: list[str]) -> str:
    """Return the only element of `locations`; raise `InputError` if it has more than one."""
    if len(locations) > 1:
        raise InputError(
            f"Got {len(locations)} DATA arguments, but only a speech model accepts several. Pass "
            "one table or a directory of its shards."
        )
    return locations[0]


def _build_read_options(
    id: Annotated[
        list[str] | None,
        Option("--id", metavar="COLUMNS", help="Identifier columns, copied to the output."),
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Columns to exclude, such as name,0,1.")
    ] = None,
    sep: Annotated[
        str | None, Option(metavar="CHAR", help="Field separator: one character, tab or space.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="CHAR", help="Decimal separator: a point or a comma.")
    ] = None,
    thousands: Annotated[str | None, Option(metavar="CHAR", help="Thousands separator.")] = None,
    encoding: Annotated[
        str, Option(metavar="NAME", help="Text encoding, such as cp1252 or utf-16.")
    ] = ReadOptions.encoding,
    skip: Annotated[
        int, Option(min=0, metavar="N", help="Number of lines to skip before the table.")
    ] = ReadOptions.skip,
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether the first row contains column names."),
    ] = None,
    na: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A missing-value marker. Repeatable.")
    ] = None,
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", help="A strptime format, such as %d/%m/%Y.")
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="Workbook sheet: a name or an index from 0.")
    ] = None,
) -> ReadOptions:
    if sep is not None:
        sep = SEPARATORS_BY_NAME.get(sep, sep).replace("\\t", "\t")
    return ReadOptions(
        id=parse_column_list(id),
        ignore=parse_column_list(ignore),
        sep=sep,
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        skip=skip,
        header=header,
        na=tuple(na or ()),
        date_format=date_format,
        sheet=sheet,
    )


ReadFlags = Annotated[ReadOptions, OptionGroup(_build_read_options)]


@dataclass(frozen=True, kw_only=True)
class TrainingInputs:
    """The data arguments of `deepbelief train`, for tables and for speech."""

    data: DataLocation
    target: TargetColumns = None
    labels: LabelsLocation = None
    validation: Annotated[
        str | None,
        Option(metavar="DATA", help="Validation rows, for early stopping and scoring only."),
        ParameterAliases(("X_val",)),
    ] = None
    validation_labels: Annotated[
        str | None,
        Option(metavar="FILE", help="Targets of the validation rows, when --labels is used."),
        ParameterAliases(("y_val",)),
    ] = None
    unlabeled: Annotated[
        str | None,
        Option(metavar="DATA", help="Additional unlabeled rows, for pretraining."),
        ParameterAliases(("X_unlabeled",)),
    ] = None

    def list_locations(self) -> list[str | None]:
        """Return every input location, with None for a flag that was not given."""
        return [self.data, self.labels, self.validation, self.validation_labels, self.unlabeled]
