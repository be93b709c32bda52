"""From measurements to claims: inequalities, theorems and thresholds. It knows no model, and needs no torch."""
