"""What arrays share: buffers, the views into them, their layouts, and writes."""
