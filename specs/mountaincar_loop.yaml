# The MountainCar policy in closed loop with the equations of Gymnasium's MountainCarContinuous-v0.
# See docs/case-mountaincar.md.
name: MountainCar policy in closed loop
model: ../models/mountaincar.onnx

inputs:
  position: [-1.2, 0.6]
  velocity: [-0.07, 0.07]

outputs:
  force: {clip: 1}

define:
  speed: max(-0.07, min(0.07, velocity + 0.0015*force - 0.0025*cos(3*position)))
  hits_wall: position + speed <= -1.2 and speed < 0
  at_start: -0.6 <= position <= -0.4 and velocity == 0
  at_flag: position >= 0.45 and velocity >= 0
  balance: -0.49832                           # At rest near here, the force just cancels the slope.

plant:
  next:
    position: max(-1.2, min(0.6, position + speed))
    velocity: 0 if hits_wall else speed

properties:
  - name: reaches the flag unless it starts in balance
    from: [at_start, abs(position - balance) >= 0.00001]
    within: 110
    reach: at_flag

  - name: takes one swing less from the right
    from: [at_start, position >= -0.495]
    within: 70
    reach: at_flag

  # False, although none of 100 random episodes took more than 98 steps.
  - name: reaches the flag within 100 steps from every start
    from: at_start
    within: 100
    reach: at_flag
    expect: violated
