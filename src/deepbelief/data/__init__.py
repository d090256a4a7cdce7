"""Containers for rows: typed columns, on-disk storage and training sets."""
