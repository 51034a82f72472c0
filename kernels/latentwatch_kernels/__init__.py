"""latentwatch's numerical kernels. Each has a float64 `reference`, a `cpu` path and a Triton `gpu` path."""
