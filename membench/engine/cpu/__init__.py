"""The CPU back end: pinned threads, buffers, cache states, and the evidence around each sample."""
