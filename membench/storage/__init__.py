"""Paths, saving and loading. Nothing here needs the native library."""
