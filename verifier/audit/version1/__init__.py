"""Words an audit of format 1, whose record `core/audit/format1.py` reads.

A recheck holds released documents to this text, so it never changes and shares no sentence with format 2.
"""
