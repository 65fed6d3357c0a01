"""The report says so if its table of bus voltages has a worse case than a property's own."""

import verifier
from tests.dynamics import IDENTITY, write
from tests.grids import feeder
from verifier.audit.content.failing_case import worse_voltage
from verifier.audit.content.results import numbered


def test_a_worse_voltage_counts_only_at_a_bus_and_in_states_that_the_property_is_about(tmp_path):
    feeder(3, length_km=8.0).save(tmp_path / "grid.json")
    plant = {"grid": {"file": "grid.json", "loads": [0.5, 1]}, "next": {"x": "0.5*u"}}
    claims = [{"at_rest": f"vm_{bus} >= 0.999"} for bus in (1, 2)]
    claims.append({"when": "load_0 >= 0.6", "at_rest": "vm_1 >= 0.999"})
    path = write(tmp_path, IDENTITY, plant=plant, properties=claims)
    report = verifier.write_audit(path, tmp_path / "audit", jobs=1, timeout=60).report
    assert [each.verdict.value for each in report.properties] == ["violated"] * 3
    buses = [
        each.model_copy(update={"reached": (0.5 if each.bus == 1 else 1.0, 1.0)})
        for each in report.voltages.buses
    ]
    report = report.model_copy(update={"voltages": report.voltages.model_copy(update={"buses": buses})})
    assert [[*worse_voltage(report, each)] for each in numbered(report)] == [
        ["Another steady state was found with 0.5000 pu at bus 1."],
        [],
        [],
    ]
