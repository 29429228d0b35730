"""Chooses the strength of a penalty by held-out error. It knows nothing of scikit-learn."""
