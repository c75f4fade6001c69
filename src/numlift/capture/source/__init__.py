"""Finding the syntax tree of a running function, and checking it against the bytecode."""
