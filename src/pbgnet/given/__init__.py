"""Certificates for a model from outside pbgnet, from a table of its outputs. Nothing here needs torch."""
