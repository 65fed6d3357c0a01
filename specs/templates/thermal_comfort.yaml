# Thermal comfort for the heating of an occupied room.
# Copy this file, name your model, and replace the plant's figures with your own.
#
# The band of 21 to 24 °C is that of BOPTEST's test case bestest_hydronic_heat_pump while the house is occupied
# (github.com/ibpsa/project1-boptest). Every other figure is only an example. The file is about air temperature
# alone, and a proof of it shows conformity to no comfort standard.
name: Thermal comfort
model: policy.onnx

inputs:
  zone: {range: [15, 30], unit: °C}
  outside: {range: [-10, 15], unit: °C}   # the heating season; it has no `next`, so any weather may follow

outputs:
  # From 0 for off to 1 for full power. For a DQN's scores: {argmax: [0, 0.25, 0.5, 0.75, 1]}
  modulation: {clip: [0, 1]}

plant:
  disturbances:
    gains: [-0.02, 0.1]                   # K per step from sun, people and the model's own error
  next:
    # One heat capacity. In a step, the room loses 2% of its lead over the outside, and full power adds 0.8 K.
    zone: zone + 0.02*(outside - zone) + 0.8*modulation + gains

properties:
  - name: heats hard below the band
    when: zone <= 21
    then: modulation >= 0.9

  - name: off above the band
    when: zone >= 24
    then: modulation <= 0.01

  - name: a warmer room never gets more heat
    then: slope(modulation, zone) <= 0    # Leave this out for discrete actions, which have no slope.

  - name: tolerates sensor error
    perturb: {zone: [-0.2, 0.2], outside: [-1, 1]}
    then: abs(delta(modulation)) <= 0.25

  - name: stays in the band for ever
    invariant: 21 <= zone <= 24

  - name: recovers after airing
    from: 20.5 <= zone <= 21
    within: 4
    reach: zone >= 21
