"""Saving, loading, summarising and comparing samples. Nothing here needs the native library."""
