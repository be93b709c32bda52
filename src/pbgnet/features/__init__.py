"""The frozen steps from a user's rows to a network's inputs."""
