"""A counterexample on a grid as a pandapower net: replayed in pandapower's solver, or saved as its file."""
