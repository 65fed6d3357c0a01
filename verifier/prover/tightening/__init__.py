"""Branch and bound on polytopes, with a linear program for each bound. docs/internals/tightening.md has more.

None of it is trusted, not even by `check`. It only writes proof steps, and the compiled checker takes each
one at once. So the facts that it reads are the checker's, and only the checker can close a branch.
"""
