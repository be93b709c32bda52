"""Training an ensemble of learners on the prior rows, and blending it there."""
