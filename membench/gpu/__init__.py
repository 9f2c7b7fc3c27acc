"""NVIDIA GPUs, through CuPy, which is imported only when a card is looked for."""
