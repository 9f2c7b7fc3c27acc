"""Cache and memory-bandwidth microbenchmarks."""

__version__ = "0.1.0"
