"""Declaring experiments, planning their points and running their rounds, on any back end."""
