"""The default learner: a blend of trees and small networks, with a hold-out bound. `fit.py` is where to begin."""
