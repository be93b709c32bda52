"""The path that every fit takes, whatever its learner. Nothing here imports torch."""
