"""What single operations cost: atomics and locks, random and misaligned accesses, page faults."""
