"""One training loop, the algorithms that it runs, and the procedures built from them."""
