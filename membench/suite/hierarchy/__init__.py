"""Experiments that describe the caches and the memory."""
