"""Fusion: from a run of equations to one scalar graph, whose nodes know their axes."""
