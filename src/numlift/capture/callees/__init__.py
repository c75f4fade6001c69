"""What a call in captured code becomes: a rewritten clone, a rule of ours, or a plain call."""
