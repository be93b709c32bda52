"""A fitted model: a schema, a predictor, its claims and any posterior. Only running a posterior loads torch."""
