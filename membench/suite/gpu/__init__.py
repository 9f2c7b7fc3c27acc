"""Experiments on NVIDIA GPUs."""
