# What certified.onnx is repaired for: specs/voltage.yaml, and a linear estimate of the feeder.
# The estimate only steers the training. specs/voltage_grid.yaml proves the result on the AC grid itself.
name: Feeder 1 voltage controller, for its repair
model: plain.onnx

inputs:
  vm_2..vm_11: {range: [0.9, 1.1], unit: pu}

outputs:                      # generator convention: a positive q raises the voltage
  p: {unit: MW, squash: tanh, scale: 2, offset: 2, clip: [0, 4]}
  q: {unit: Mvar, squash: tanh, scale: 2, clip: [-1.76, 1.76]}

assume:                       # Bus 2 is 5.6 km up the feeder. The others lie close together.
  - abs(vm_2 - vm_5) <= 0.04
  - abs(vm_3 - vm_5) <= 0.01
  - abs(vm_4 - vm_5) <= 0.01
  - abs(vm_6 - vm_5) <= 0.01
  - abs(vm_7 - vm_5) <= 0.01
  - abs(vm_8 - vm_5) <= 0.01
  - abs(vm_9 - vm_5) <= 0.01
  - abs(vm_10 - vm_5) <= 0.01
  - abs(vm_11 - vm_5) <= 0.01

plant:                        # One step is a minute, in which the inverter goes half way to its setpoints.
  disturbances:
    base: [0.935, 1.035]      # pu at bus 5 with the inverter off: loads, wind and the other PV plants
    available: [0, 4]         # MW of sunshine
    drift: [-0.004, 0.004]    # pu by which loads and clouds move the voltage within the minute
  next:
    vm_5: vm_5 + 0.5*(base + 0.0105*min(p, available) + 0.0215*q - vm_5) + drift

properties:
  - name: allows at least 90% power near nominal voltage, with little Q
    when: 0.98 <= vm_5 <= 1.02
    then: p >= 3.6 and abs(q) <= 0.4

  - name: keeps feeding in at undervoltage
    when: vm_5 <= 0.98
    then: p >= 3.2

  - name: curtails at severe overvoltage
    when: vm_5 >= 1.08
    then: p <= 2

  - name: stays within the inverter's rating
    then: p**2 + q**2 <= 16

  - name: absorbs at overvoltage
    when: vm_5 >= 1.03
    then: q < 0

  - name: injects at undervoltage
    when: vm_5 <= 0.97
    then: q > 0

  - name: follows the volt-var curve to a tenth of the rating
    then: abs(q - interp(vm_5, [0.92, 0.98, 1.02, 1.08], [1.76, 0, 0, -1.76])) <= 0.4

  - name: reactive droop has the right sign and a limited gain
    then: -60 <= slope(q, vm_5) <= 0

  - name: active droop has the right sign and a limited gain
    when: vm_5 >= 1.02
    then: -120 <= slope(p, vm_5) <= 0

  - name: tolerates sensor error
    perturb: {vm_2..vm_11: [-0.002, 0.002]}
    then: abs(delta(q)) <= 0.2 and abs(delta(p)) <= 0.4

  - name: stays in the band for ever
    invariant: 0.95 <= vm_5 <= 1.05
