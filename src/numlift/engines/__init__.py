"""The engines, each of which runs a program in its own way."""
