"""Where captured equations go, what they come to for the call at hand, and the guards on that."""
