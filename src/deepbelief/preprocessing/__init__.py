"""The fitted, invertible map from typed columns to unit values."""
