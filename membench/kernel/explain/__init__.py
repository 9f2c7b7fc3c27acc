"""Says why a user's kernel is slow, from a trace of its instructions and from what-ifs."""
