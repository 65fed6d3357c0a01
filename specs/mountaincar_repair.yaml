# Properties that the MountainCar policy breaks, and that `verifier repair` makes it meet.
name: MountainCar policy, to be repaired
model: ../models/mountaincar.onnx

inputs:
  position: [-1.2, 0.6]
  velocity: [-0.07, 0.07]

outputs:
  force: {}

properties:
  - name: pushes left when it moves left
    when: velocity <= -0.01
    then: force <= 0
    expect: violated

  - name: eases off before the goal
    when: position >= 0.2 and velocity >= 0.04
    then: force <= 1 - 2*(position - 0.2)
    expect: violated

  - name: turns round on the left slope
    when: position <= -0.7 and velocity >= 0
    then: force >= 0.9
