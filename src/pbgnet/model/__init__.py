"""A fitted model: what it reads, how it predicts, and its file. Only running a network's posterior loads torch."""
