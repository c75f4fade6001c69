"""Passes from a plan to a plan. Each fills in some of the decisions that lowering leaves open."""
