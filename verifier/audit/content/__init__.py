"""Words the report, once for both documents, from nothing but the record. `document.py` has the outline.

Its reader runs the plant and knows nothing of verification, so it says "log" for a trace, "covered states"
for the domain, "gain" for a slope and "failing case" for a counterexample.

A recheck holds stored documents to this text, so it is part of the audit's format. To change it after a
release, raise the format and keep the old wording as `audit/version1/` does.
"""
