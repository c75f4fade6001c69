"""The state of a trace in progress: its scopes, its concrete values, and the guards on those."""
