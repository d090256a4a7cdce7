"""Timings against other libraries, and published results. Run `python -m benchmarks.NAME`."""
