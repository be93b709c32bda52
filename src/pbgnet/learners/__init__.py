"""What learns from the prior rows alone: readers, encoders, the ensemble, and the one way to train a network."""
