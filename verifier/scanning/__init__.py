"""Scans a policy along straight lines, where its graph is too large or it has no linear regions.

The lines are a trace's steps, or random chords of the domain. The cost follows the lines, and not the number
of regions. All is computed in float64 and says nothing about the rest of the domain: no verdict rests on it.
"""
