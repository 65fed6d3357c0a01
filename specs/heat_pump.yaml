# Comfort rules for the heat pump of a house with floor heating; see docs/case-heat-pump.md.
# The DQN teacher breaks all four. Its distilled tree meets them: --model models/heat_pump/tree.json
name: Heat pump comfort rules
model: ../models/heat_pump/teacher.onnx

inputs:
  hour: {range: [0, 23], unit: h}
  zone: {range: [10, 30], unit: °C}
  outside: {range: [-15, 20], unit: °C}
  lower_bound: {values: [15, 21], unit: °C}   # 21 when someone is at home, and the upper bound is then 24

outputs:
  modulation: {argmax: [0, 0.25, 0.5, 0.75, 1]}

properties:
  - name: heats below the comfort band
    when: zone < lower_bound
    then: modulation > 0

  - name: full power a degree below the band
    when: zone <= lower_bound - 1
    then: modulation == 1

  - name: warms a cold house before people come home
    when: 16 <= hour <= 20 and zone <= 19
    then: modulation >= 0.75

  - name: off from the upper comfort bound
    when: zone >= 24
    then: modulation == 0
