"""What a call in captured code becomes: a rewritten clone, a capture rule, or a plain call.

``cloning`` decides. ``foreign`` takes what is not rewritten, and ``dispatch`` finds its rule.
"""
