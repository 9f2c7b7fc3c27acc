"""The whole machine in one go: which points to measure, the folder that they go to, and the report."""
