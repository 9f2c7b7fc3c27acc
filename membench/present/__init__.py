"""Terminal tables, figures and the report."""
