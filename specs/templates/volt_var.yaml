# Volt-var: reactive power against the local voltage.
# Copy this file, name your model, and list its inputs and outputs in its own order.
#
# The curve is the one that EPRI's OpenDER model lists for an IEEE 1547-2018 category B unit, in
# github.com/epri-dev/OpenDER, src/opender/Parameters/AS-with std-values.csv. Your grid operator's settings
# come first. Every other figure is only an example. A proof of this file is no test of conformity: it says
# nothing about response times, ride-through or measurement accuracy.
name: Volt-var control
model: policy.onnx

inputs:
  vm: {range: [0.88, 1.1], unit: pu}   # between the first trip limits in the same OpenDER file

outputs:
  # A share of the rated apparent power. Positive injects, and raises the voltage.
  # If your export leaves out the last steps, add them: {squash: tanh, scale: 0.44}
  q: {unit: pu}

properties:
  - name: follows the curve
    # The tolerance of 0.05 is an example.
    then: abs(q - interp(vm, [0.92, 0.98, 1.02, 1.08], [0.44, 0, 0, -0.44])) <= 0.05

  - name: stays within the reactive capability
    # A little over 0.44, because a limit that is met exactly leaves no room for rounding.
    then: abs(q) <= 0.441

  - name: absorbs at overvoltage
    when: vm >= 1.03
    then: q < 0

  - name: injects at undervoltage
    when: vm <= 0.97
    then: q > 0

  - name: droop has the right sign and a limited gain
    # The curve's own slope is -7.3. Without a filter, the loop settles only if the gain times the
    # grid's sensitivity, in pu of voltage per pu of q, is below 1.
    then: -12 <= slope(q, vm) <= 0

  - name: tolerates sensor error
    perturb: {vm: [-0.005, 0.005]}     # from your sensor's data sheet
    then: abs(delta(q)) <= 0.06
