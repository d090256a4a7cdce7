"""Aligned protein and nucleotide sequences in FASTA, A2M, A3M, Stockholm and Clustal format."""

import io
import os
import re
import string
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io.compression import get_format_suffix, open_input, open_text_output
from deepbelief.io.file_access import translate_errors, wrap_read_errors
from deepbelief.utils.atomic_write import PathLike

GAP = "-"
_MISSING = "?"
_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_NUCLEOTIDES = "ACGTU"
_RESIDUES_BY_ALPHABET = {"protein": _AMINO_ACIDS, "nucleotide": _NUCLEOTIDES}
_MIN_NUCLEOTIDE_FRACTION = 0.9
_SUFFIXES_WITH_INSERTIONS = (".a2m", ".a3m")
_DELETE_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
# HH-suite stores secondary structure and solvent accessibility as records.
_ANNOTATION_NAME = re.compile(r"(ss_(pred|conf|dssp)|sa_(pred|conf|dssp)|aa_(pred|dssp))\b")
# ColabFold's first line has the length and the copy count of each chain.
_COLABFOLD_START = re.compile(r"#[\d,]+\t[\d,]+\s")
_STOCKHOLM_START = re.compile(r"# STOCKHOLM ")
_CLUSTAL_START = re.compile(r"(CLUSTAL|MUSCLE)\b[^,;\t\r\n]*alignment")
# Comment lines, a ">" line and a line without separators. A CSV header can also start with ">".
_FASTA_START = re.compile(
    r"([#;][^\r\n]*[\r\n]+)*>[^\r\n]*([\r\n]+;[^\r\n]*)*[\r\n]+[^,;\t\r\n]+([\r\n]|$)"
)

type Alphabet = Literal["auto", "protein", "nucleotide"]


class Alignment(NamedTuple):
    """A multiple sequence alignment."""

    names: list[str]
    residues: np.ndarray
    """Single characters, of shape (n_sequences, length). Estimators accept this array as X."""


class _Record(NamedTuple):
    name: str
    sequence: str


def read_alignment(path: PathLike, *, alphabet: Alphabet = "auto") -> Alignment:
    """Read a multiple sequence alignment from a FASTA, A2M, A3M, Stockholm or Clustal file.

    In FASTA, lowercase letters are converted to uppercase and "." to the gap "-". In a file named
    .a2m or .a3m or written by ColabFold both denote insertions, and are removed, as are Stockholm's
    insert columns and HH-suite's annotation records. Ambiguous and nonstandard residues (B, J, O,
    U, X and Z in proteins; all but A, C, G, T and U in nucleic acids) and "*" become gaps.

    Parameters
    ----------
    path : str or path-like
        The file, optionally compressed with gzip.
    alphabet : {"auto", "protein", "nucleotide"}
        "auto" selects "nucleotide" if at least 90% of the letters except N are A, C, G, T or U.

    Returns
    -------
    names : list of str
        The header line of each record, without ">".
    residues : ndarray of shape (n_sequences, length)
        One character per element. Estimators accept this array as X.

    Raises
    ------
    DataFormatError
        If the file has no records, an invalid character, or sequences of different lengths.
    """
    if alphabet not in ("auto", *_RESIDUES_BY_ALPHABET):
        raise InputError(f"`alphabet` must be 'auto', 'protein' or 'nucleotide'; got {alphabet!r}.")
    with wrap_read_errors(os.fspath(path)), open_input(Path(path)) as stream:
        return parse_alignment(stream.read(), Path(path), alphabet=alphabet)


def has_alignment_signature(signature: bytes) -> bool:
    """Return whether a file that starts with `signature` is a sequence alignment."""
    text = signature.decode("utf-8-sig", "replace").lstrip()
    return any(pattern.match(text) for pattern in (_FASTA_START, _STOCKHOLM_START, _CLUSTAL_START))


def parse_alignment(
    content: bytes, path: Path, unknown_as_missing: bool = False, alphabet: Alphabet = "auto"
) -> Alignment:
    """Parse `content` as `read_alignment` does. The suffix of `path` identifies A2M and A3M.

    With `unknown_as_missing`, "?" is valid, and ambiguous residues become "?" instead of gaps.
    """
    with translate_errors("the file is not valid UTF-8 text", UnicodeDecodeError):
        # MMseqs2 terminates each A3M alignment with a NUL byte.
        text = content.decode("utf-8-sig").replace("\0", "").strip()
    if _STOCKHOLM_START.match(text):
        records = _parse_stockholm(text)
    elif _CLUSTAL_START.match(text):
        records, _ = _parse_interleaved(text, "clustal")
    else:
        records = _parse_fasta(text, get_format_suffix(path))
    names = [record.name for record in records]
    sequences = [record.sequence.upper().replace(".", GAP) for record in records]
    _check_sequences(names, sequences, unknown_as_missing)

    residues = _split_characters(sequences)
    if alphabet == "auto":
        alphabet = _detect_alphabet(residues)
    is_standard = np.isin(residues, [GAP, *_RESIDUES_BY_ALPHABET[alphabet]])
    residues[~is_standard] = _MISSING if unknown_as_missing else GAP
    return Alignment(names, residues)


def _split_characters(sequences: list[str]) -> np.ndarray:
    """Return the characters of `sequences`, of shape (n_sequences, length)."""
    return np.array(sequences).view("U1").reshape(len(sequences), -1)


def _parse_fasta(text: str, suffix: str) -> list[_Record]:
    """Return the sequence records of FASTA, A2M or A3M `text`, without insertions."""
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    lines = (line for line in io.StringIO(text, newline=None) if not line.startswith(("#", ";")))
    has_insertions = suffix in _SUFFIXES_WITH_INSERTIONS or _COLABFOLD_START.match(text)
    return [
        _Record(name, sequence.translate(_DELETE_INSERTIONS) if has_insertions else sequence)
        for name, sequence in SimpleFastaParser(lines)
        if not _ANNOTATION_NAME.match(name)
    ]


def _parse_interleaved(text: str, format_name: str) -> tuple[list[_Record], str | None]:
    """Return the records of the only alignment in `text`, and its "#=GC RF" annotation or None."""
    from Bio import AlignIO

    stream = io.StringIO(text.replace("\t", " ") + "\n", newline=None)
    # Biopython validates parts of these formats with assert statements.
    error_types = (ValueError, AssertionError, IndexError)
    with translate_errors(f"the file is not one valid {format_name} alignment", *error_types):
        alignment = AlignIO.read(stream, format_name)
        records = [_Record(record.id, str(record.seq)) for record in alignment]
    return records, alignment.column_annotations.get("reference_annotation")


def _parse_stockholm(text: str) -> list[_Record]:
    """Return the records of Stockholm `text`, without the insert columns of a profile HMM."""
    if not text.endswith("//"):
        raise DataFormatError("the file is truncated: a Stockholm alignment must end with '//'")
    records, reference = _parse_interleaved(text, "stockholm")
    characters = _split_characters([record.sequence for record in records])
    has_uppercase = np.strings.isupper(characters).any(axis=0)
    if not has_uppercase.any():
        return records
    is_insertion = np.strings.islower(characters).any(axis=0)
    if reference is not None:
        is_insertion |= np.array(list(reference)) == "."
    match_states = characters[:, has_uppercase | ~is_insertion].tolist()
    return [
        record._replace(sequence="".join(row))
        for record, row in zip(records, match_states, strict=True)
    ]


def _check_sequences(names: list[str], sequences: list[str], allow_missing: bool) -> None:
    if not sequences:
        raise DataFormatError("the file contains no FASTA record")
    valid_characters = {*string.ascii_uppercase, "*", GAP}
    if allow_missing:
        valid_characters.add(_MISSING)
    length = len(sequences[0])
    for name, sequence in zip(names, sequences, strict=True):
        if invalid_characters := set(sequence) - valid_characters:
            raise DataFormatError(
                f"record {name!r} contains {min(invalid_characters)!r}, which is not a residue"
            )
        if not sequence:
            raise DataFormatError(f"record {name!r} has no aligned residues")
        if len(sequence) != length:
            raise DataFormatError(
                f"record {name!r} has {len(sequence)} columns, but the first record has {length}. "
                "Align the sequences, or use the suffix .a2m if lowercase letters are insertions"
            )


def infer_model_alphabet(categories: Iterable[np.ndarray | None]) -> Alphabet:
    """Return the alphabet of a model's `categories` by column, or "auto" if none is a character."""
    characters = [values for values in categories if values is not None and values.dtype == "U1"]
    return _detect_alphabet(np.concatenate(characters)) if characters else "auto"


def _detect_alphabet(residues: np.ndarray) -> Alphabet:
    # N is both asparagine and an unknown nucleotide, so it is evidence for neither alphabet.
    letters = residues[~np.isin(residues, [GAP, _MISSING, "N"])]
    n_nucleotides = np.isin(letters, list(_NUCLEOTIDES)).sum()
    is_nucleic_acid = n_nucleotides >= _MIN_NUCLEOTIDE_FRACTION * letters.size
    return "nucleotide" if is_nucleic_acid else "protein"


def write_alignment(
    path: PathLike | None, residues: ArrayLike, names: Sequence[str] | None = None
) -> None:
    """Write aligned sequences as FASTA. The output has no insertions, so it is also valid A2M.

    Parameters
    ----------
    path : str, path-like or None
        The output file, which is replaced atomically and compressed if its name ends with ".gz".
        None writes to standard output.
    residues : array-like of shape (n_sequences, length)
        One character per element, as returned by `read_alignment` or by a model's `sample`.
    names : sequence of str, optional
        One record name per sequence. The default is "sequence_1", "sequence_2" and so on.
    """
    characters = np.asarray(residues, str)
    if characters.ndim != 2 or (np.strings.str_len(characters) != 1).any():
        raise InputError(
            "`residues` must be a 2-D array with one character per element; got shape "
            f"{characters.shape} and dtype {characters.dtype}."
        )
    if not names:
        names = [f"sequence_{index + 1}" for index in range(len(characters))]
    if len(names) != len(characters):
        raise InputError(
            f"`names` must have one entry per sequence; got {len(names)} for {len(characters)}."
        )
    if path is None:
        _write_records(sys.stdout, names, characters)
        return
    with open_text_output(Path(path)) as stream:
        _write_records(stream, names, characters)


def _write_records(stream: IO[str], names: Sequence[str], residues: np.ndarray) -> None:
    from Bio import SeqIO
    from Bio.Seq import Seq
    from Bio.SeqRecord import SeqRecord

    records = (
        SeqRecord(Seq("".join(row)), name, description="")
        for name, row in zip(names, residues.tolist(), strict=True)
    )
    SeqIO.write(records, stream, "fasta-2line")
