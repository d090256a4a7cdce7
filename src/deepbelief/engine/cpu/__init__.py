"""The CPU engine: SIMD kernels compiled by Numba and run on a thread pool."""
