# Volt-watt: the limit on active power against the local voltage.
# Copy this file, name your model, and list its inputs and outputs in its own order.
#
# The curve, from full power at 1.06 pu to none at 1.1 pu, is the one that EPRI's OpenDER model lists for an
# IEEE 1547-2018 category B unit, in github.com/epri-dev/OpenDER, src/opender/Parameters/AS-with std-values.csv.
# Your grid operator's settings come first. Every other figure is only an example. A proof of this file is
# no test of conformity: it says nothing about response times, ride-through or measurement accuracy.
name: Volt-watt control
model: policy.onnx

inputs:
  vm: {range: [0.88, 1.12], unit: pu}

outputs:
  # A share of the rated active power. If the inverter clips its setpoint, say so: {clip: [0, 1]}
  p: {unit: pu}

properties:
  - name: stays under the curve
    # The tolerance of 0.05 is an example.
    then: p <= interp(vm, [1.06, 1.1], [1, 0]) + 0.05

  - name: does not curtail without need
    # The curve is only a ceiling, and a policy that never feeds in would stay under it.
    when: vm <= 1.05
    then: p >= 0.95

  - name: never draws power
    then: p >= -0.001                  # not 0, to leave room for rounding

  - name: droop has the right sign and a limited gain
    # The curve's own slope is -25.
    then: -40 <= slope(p, vm) <= 0

  - name: tolerates sensor error
    perturb: {vm: [-0.005, 0.005]}     # from your sensor's data sheet
    then: abs(delta(p)) <= 0.2
