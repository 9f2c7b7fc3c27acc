"""Declaring experiments and running them on pinned threads."""
