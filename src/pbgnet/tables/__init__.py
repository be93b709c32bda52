"""The rows that a model is given: their schema, cells, labels, split and fingerprint. No torch."""
