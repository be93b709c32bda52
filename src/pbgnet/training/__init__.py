"""What every learner trains with: encoders, batches of rows, the training loop, noise and threads."""
