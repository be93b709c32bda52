"""The numerical inner loops: the layer sum, keyed noise and the optimiser's update."""
