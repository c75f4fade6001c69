"""A marketing mix model: what each channel of advertising returns for its spend."""
