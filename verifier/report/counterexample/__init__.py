"""The picture of a counterexample to a property that is not about the closed loop."""
