"""Arrays in, estimates out. Nothing here knows a column, an experiment or a machine."""
