"""Electrical grids: reading one, and enclosing its AC power flow."""
