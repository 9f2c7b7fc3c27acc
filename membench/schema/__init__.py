"""What every layer shares: columns, units, instruction sets and warnings."""
