"""A swarm of drones, simulated in Warp and flown by a compiled policy. The two share their arrays."""

import numpy as np
import torch
import warp as wp

import firebrick

DRONES, STEPS, SUBSTEPS, SECONDS_PER_STEP = 4096, 400, 20, 0.02
GRAVITY, DRAG = 9.81, 0.1

Vectors = wp.array(dtype=wp.vec3)


class Policy(torch.nn.Module):
    """Flies to the origin. The gains are set by hand, so that nothing is downloaded."""

    def forward(self, positions: torch.Tensor, velocities: torch.Tensor) -> torch.Tensor:
        hover = torch.tensor([0.0, 0.0, GRAVITY])
        return hover + 8 * torch.tanh(-0.5 * positions - 0.4 * velocities)


@wp.kernel
def fly(thrusts: Vectors, positions: Vectors, velocities: Vectors):
    i = wp.tid()
    dt = SECONDS_PER_STEP / float(SUBSTEPS)
    for _ in range(SUBSTEPS):
        drag = DRAG * wp.length(velocities[i]) * velocities[i]
        velocities[i] += dt * (thrusts[i] - wp.vec3(0.0, 0.0, GRAVITY) - drag)
        positions[i] += dt * velocities[i]


def main() -> None:
    policy = firebrick.compile(Policy().eval(), (torch.randn(DRONES, 3), torch.randn(DRONES, 3)))
    start = np.random.default_rng(0).uniform(-5, 5, (DRONES, 3))
    positions = wp.array(start, dtype=wp.vec3, device="cpu")
    velocities = wp.zeros_like(positions)
    for step in range(STEPS + 1):
        if step % 100 == 0:
            farthest = np.linalg.norm(positions.numpy(), axis=1).max()
            print(f"After {step * SECONDS_PER_STEP:.0f} s, the farthest drone is {farthest:.3f} m away.")
        thrusts = policy(positions, velocities)  # Warp's arrays in, a NumPy array out, and no copy
        firebrick.warp.launch(fly, DRONES, [thrusts], [positions, velocities], device="cpu")


if __name__ == "__main__":
    main()
