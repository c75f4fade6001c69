"""Writes to traced arrays, and their effect on the other arrays that share the same memory."""
