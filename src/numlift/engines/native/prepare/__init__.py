"""Passes from a program to an equivalent program that the native engine compiles better."""
