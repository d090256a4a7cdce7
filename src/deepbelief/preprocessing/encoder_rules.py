"""The rules by which input encoders are fitted. A checkpoint stores those of its fit."""

from typing import NamedTuple

MIN_ROWS_PER_VALUE = 5
"""The minimum number of rows that must hold a value for a model to store it exactly."""


class EncoderRules(NamedTuple):
    hides_rare_values: bool = True
    """Whether values in fewer than `MIN_ROWS_PER_VALUE` rows are omitted or rounded."""
    completes_alphabets: bool = True
    """Whether every site of an alignment has a unit for every residue."""
    clips_outliers: bool = True
    """Whether isolated extreme values are clipped before the scale is estimated."""
    extends_categories: bool = True
    """Whether fine-tuning adds units for the categories that a pretrained model lacks."""


DEFAULT_RULES = EncoderRules()
