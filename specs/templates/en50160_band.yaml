# The voltage band of EN 50160, in closed loop with a linear model of your connection point.
# Copy this file, name your model, and replace the plant's figures with your own.
#
# The band is from Schneider Electric's technical note 7EN72-0197-01, "Supply voltage variations": 95% of a
# week's 10-minute values lie within ±10% of nominal, and all of them within +10% and -15%. Rockwell's manual
# 1426-UM001J-EN-P, appendix H, gives 99% and ±15% for medium voltage. This file asks for ±10% at every step,
# which is stricter than either. Every other figure is only an example. A proof of this file is no test of
# conformity: that is measured on the real supply, and covers frequency, flicker and more.
name: Voltage band
model: policy.onnx

inputs:
  # Wider than the band, and than one step can go beyond it: a state that leaves this range is a violation.
  vm: {range: [0.8, 1.2], unit: pu}

outputs:
  q: {unit: pu}                        # a share of the rated apparent power; positive raises the voltage

plant:
  disturbances:
    base: [0.89, 1.11]                 # the voltage without the controller, from a load-flow study
    error: [-0.005, 0.005]             # the largest gap between this model and the AC power flow
    drift: [-0.005, 0.005]             # how far loads can move the voltage within one step
  next:
    # 0.5 is the share of the way to its setpoint that the inverter covers in a step.
    # 0.1 is the grid's sensitivity, in pu of voltage per pu of q.
    vm: vm + 0.5*(base + 0.1*q + error - vm) + drift

properties:
  - name: stays within ±10% for ever
    invariant: 0.9 <= vm <= 1.1

  - name: returns from an undervoltage
    from: 0.85 <= vm <= 0.9
    within: 5
    reach: vm >= 0.9

  - name: no overshoot on the way
    from: 0.85 <= vm <= 0.9
    steps: 5
    always: 0.85 <= vm <= 1.1
