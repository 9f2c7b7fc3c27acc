"""Users' own kernels and experiments: compiling, loading and checking them."""
