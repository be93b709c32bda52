"""Certificates for a model from outside pbgnet, from a table of its predictions. Nothing here needs torch."""
