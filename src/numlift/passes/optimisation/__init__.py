"""Passes that give an equivalent program, which does less or suits an engine."""
