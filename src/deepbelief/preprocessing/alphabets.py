"""Detection of the residue alphabet of a table whose columns are the sites of an alignment."""

from collections import Counter

import numpy as np

from deepbelief.data.column_table import ColumnTable

_GAP = "-"
_AMINO_ACIDS = frozenset("ACDEFGHIKLMNPQRSTVWY")
_NUCLEOTIDE_ALPHABETS = (frozenset("ACGT"), frozenset("ACGU"))
_MIN_SITES = 5
_MIN_DISTINCT_AMINO_ACIDS = 6  # Columns of "Y" and "N", or "M" and "F", are not proteins.
_MIN_STANDARD_FRACTION = 0.95


def detect_alphabet(table: ColumnTable, row_indices: np.ndarray) -> np.ndarray | None:
    """Return the sorted alphabet if the rows at `row_indices` are aligned sequences, else None.

    It has all standard residues, and the gap and ambiguity codes that occur at any site.
    """
    if table.shape[1] < _MIN_SITES:
        return None
    letter_counts: Counter[str] = Counter()
    for index, categories in enumerate(table.categories):
        if categories is None or categories.dtype.kind not in "UT":
            return None
        letters = categories.tolist()
        if not all(len(letter) == 1 and (letter.isupper() or letter in "-*") for letter in letters):
            return None
        codes = table.get_column(index).numbers[row_indices]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(letters))
        letter_counts += Counter(dict(zip(letters, counts.tolist(), strict=True)))

    n_residues = letter_counts.total() - letter_counts[_GAP]
    for alphabet in (*_NUCLEOTIDE_ALPHABETS, _AMINO_ACIDS):
        n_standard = sum(letter_counts[letter] for letter in alphabet)
        n_distinct = len(alphabet & letter_counts.keys())
        has_enough_letters = n_distinct >= min(len(alphabet), _MIN_DISTINCT_AMINO_ACIDS)
        if has_enough_letters and n_standard >= _MIN_STANDARD_FRACTION * n_residues:
            return np.array(sorted(alphabet | letter_counts.keys()))
    return None
