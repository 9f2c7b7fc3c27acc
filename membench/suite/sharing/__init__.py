"""Experiments on cache lines that move between cores and caches."""
