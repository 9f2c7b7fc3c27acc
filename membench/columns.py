"""The saved format's version, and the columns that every reader knows without being told."""

SCHEMA = 1

# Any other axis or metric is named in a file's `extra_axes` or `extra_metrics` column.
KNOWN_AXES = (
    *("store", "order", "width_bytes", "cols", "rows", "visit", "reader", "state", "source", "gap"),
    *("from_cpu", "to_cpu", "delay", "cpu_node", "memory_node"),
    *("m", "n", "k", "dtype", "a_layout", "b_layout", "c_layout", "distance", "hint", "prefetch_c", "cold"),
    *("library", "kernels", "local", "min_dim", "max_dim", "multiple"),
    "prefetchers",
)
KNOWN_METRICS = ("resident", "load_gb_per_s", "huge_share")
PLACEMENT = ("size_bytes", "threads", "pages", "isa")
ORIGIN = ("host", "cpu_model", "method")
