# A 4 MVA PV inverter at bus 5 of the CIGRE medium-voltage grid, under the AC power flow. Every property holds.
# docs/case-voltage.md gives the source of each figure, and the tighter limits that do not hold.
name: Feeder 1 voltage controller on its grid
description: Sets the active and reactive power of a 4 MVA PV inverter at bus 5 from the voltages along its feeder. The grid is a CIGRE benchmark, not a real site.
model: ../models/voltage/certified.onnx

inputs:
  vm_2..vm_11: {unit: pu, description: voltage at the bus}

outputs:                      # generator convention
  p: {unit: MW, squash: tanh, scale: 2, offset: 2, clip: [0, 4], description: cap on the active power}
  q: {unit: Mvar, squash: tanh, scale: 2, clip: [-1.76, 1.76], description: reactive power; a positive value raises the voltage}

plant:
  grid:
    file: ../models/voltage/cigre_mv.json
    loads:                    # Those of feeder 1. Feeder 2 has its own transformer, and stays as in the file.
      Load R1: &homes [0.2, 1.09]
      Load R3: *homes
      Load R4: *homes
      Load R5: *homes
      Load R6: *homes
      Load R8: *homes
      Load R10: *homes
      Load R11: *homes
      Load CI1: &businesses [0.24, 0.91]
      Load CI3: *businesses
      Load CI7: *businesses
      Load CI9: *businesses
      Load CI10: *businesses
    sgens: [0, 1]             # eight other PV plants, and a wind turbine
    inject:
      5: {p: p_now, q: q_now}
  states:
    sun: {range: [0, 4], unit: MW, description: available PV power}
    p_now: {range: [0, 4], unit: MW, description: P fed in}
    q_now: {range: [-1.76, 1.76], unit: Mvar, description: Q fed in}
    hour: {range: [0, 24], unit: h, description: time of day}
  period: 1
  time_unit: min
  next:                       # In a step, the inverter goes half way to its setpoints.
    p_now: min(p_now + 0.5*(min(p, sun) - p_now), sun)
    q_now: q_now + 0.5*(q - q_now)

define:
  lowest: min(vm_1..vm_11)
  highest: max(vm_1..vm_11)
  # The daily curves. The season and the noise move each load by a factor of 0.81 to 1.21.
  homes: interp(hour, [0, 4, 7, 9, 12, 15, 17, 19, 21, 24], [0.35, 0.25, 0.5, 0.4, 0.35, 0.35, 0.65, 0.9, 0.7, 0.35])
  businesses: interp(hour, [0, 4, 7, 9, 12, 15, 17, 19, 21, 24], [0.35, 0.3, 0.55, 0.75, 0.7, 0.7, 0.65, 0.5, 0.4, 0.35])
  daylight: interp(hour, [4, 10, 15, 21], [0, 1, 1, 0])

properties:
  - name: steady voltages within 6%
    description: In steady state, the voltages of buses 1 to 11 are within 6% of nominal.
    at_rest: 0.94 <= lowest and highest <= 1.06

  - name: steady voltages within 5% on the daily profiles
    description: Loads are at 81% to 121% of their daily profiles, and the other PV plants are limited by daylight. The wind and the inverter's own PV power may be anything.
    when:                     # One by one, which is far easier to prove than with min and max.
      - 0.81*homes <= load_0 <= 1.21*homes
      - 0.81*homes <= load_1 <= 1.21*homes
      - 0.81*homes <= load_2 <= 1.21*homes
      - 0.81*homes <= load_3 <= 1.21*homes
      - 0.81*homes <= load_4 <= 1.21*homes
      - 0.81*homes <= load_5 <= 1.21*homes
      - 0.81*homes <= load_6 <= 1.21*homes
      - 0.81*homes <= load_7 <= 1.21*homes
      - 0.81*businesses <= load_10 <= 1.21*businesses
      - 0.81*businesses <= load_11 <= 1.21*businesses
      - 0.81*businesses <= load_12 <= 1.21*businesses
      - 0.81*businesses <= load_13 <= 1.21*businesses
      - 0.81*businesses <= load_14 <= 1.21*businesses
      - sgen_0 <= daylight and sgen_1 <= daylight and sgen_2 <= daylight and sgen_3 <= daylight
      - sgen_4 <= daylight and sgen_5 <= daylight and sgen_6 <= daylight and sgen_7 <= daylight
    at_rest: 0.95 <= lowest and highest <= 1.05

  - name: voltages once within 6% stay there while loads and weather are constant
    description: This is no proof that the voltages settle, or that they recover after a change of load or a cloud.
    hold: true
    invariant: 0.94 <= lowest and highest <= 1.06 and p_now <= sun

  - name: lines beyond bus 3 are within their ratings in steady state
    at_rest: max(loading_line_2..loading_line_9) <= 100

  - name: the trunk is overloaded by at most 30% in steady state, and the transformer by 10%
    description: The policy sees no current, and the PV exceeds the first two lines' ratings. These limits only bound that overload, and no operator has accepted them.
    at_rest: max(loading_line_0, loading_line_1) <= 130 and loading_trafo_0 <= 110

  - name: stays within the inverter's rating
    then: p**2 + q**2 <= 16

  - name: absorbs at overvoltage
    when: vm_5 >= 1.03
    then: q < 0

  - name: injects at undervoltage
    when: vm_5 <= 0.97
    then: q > 0

  - name: steady voltages within 10% with its own sensor stuck at 1 pu
    description: One reading, stuck at one value. Other values and the other nine sensors are not covered.
    fault: {vm_5: 1}
    at_rest: 0.9 <= lowest and highest <= 1.1
