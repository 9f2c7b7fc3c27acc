"""The GPU back end, on CuPy, which is imported only when a card is looked for."""
