"""Certifies neural control policies against safety specs."""
