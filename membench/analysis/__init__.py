"""Summaries, comparisons, cache levels and clusters. Nothing here needs the native library."""
