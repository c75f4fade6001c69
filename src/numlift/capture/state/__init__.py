"""Python state that outlives a call: what capture read from it, and what it did to it."""
