"""Model parameters and conditionals: Boltzmann machines, belief networks, feedforward networks."""
