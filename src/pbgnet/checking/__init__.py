"""A model or a certificate on later rows: `check` looks once, and `monitor` may look again and again."""
