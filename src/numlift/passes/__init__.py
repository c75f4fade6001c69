"""Passes: functions from a program to a program, such as differentiation and batching."""
