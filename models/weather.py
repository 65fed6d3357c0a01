"""The two typical meteorological years (NREL TMY3) that install with pvlib."""

from importlib.resources import files

import pvlib

GREENSBORO = "723170TYA.CSV"
SAND_POINT = "703165TY.csv"


def typical_year(station):
    """8,760 hourly rows from 1 January. A row describes the hour that ends at its time."""
    return pvlib.iotools.read_tmy3(files("pvlib") / "data" / station, coerce_year=2019)[0]
