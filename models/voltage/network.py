"""Writes the study's grid as a pandapower file: python -m models.voltage.network"""

import argparse
import json
from pathlib import Path

import pandapower
import pandapower.networks

FILE = Path(__file__).with_name("cigre_mv.json")
PV_SCALE = 12  # From 0.21 to 2.52 MW, to cause overvoltage.
CREDIT = (
    "The medium-voltage benchmark of CIGRE Task Force C6.04.02, from pandapower (University of Kassel and "
    f"Fraunhofer IEE, BSD 3-Clause licence), with {PV_SCALE} times the PV"
)
KEPT = ("name", "version", "format_version", "f_hz", "sn_mva")
TABLES = ("bus", "ext_grid", "trafo", "line", "switch", "load", "sgen")


def study_network():
    network = pandapower.networks.create_cigre_network_mv(with_der="pv_wind")
    network.sgen.loc[network.sgen.type == "PV", ["p_mw", "sn_mva"]] *= PV_SCALE
    network.name = CREDIT
    return network


def as_json(network):
    """Leaves out the empty tables and the standard types, which pandapower supplies when it opens a file."""
    document = json.loads(pandapower.to_json(network))
    document["_object"] = {key: document["_object"][key] for key in (*KEPT, *TABLES)}
    return json.dumps(document, indent=1) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=FILE)
    parser.parse_args().output.write_text(as_json(study_network()), "utf-8")


if __name__ == "__main__":
    main()
