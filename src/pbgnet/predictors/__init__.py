"""From rows to outputs: readers, and stored layers in NumPy. Only a backbone from outside the file loads torch."""
