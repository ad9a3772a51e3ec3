"""The state, the step, the optimiser, placement on devices, the loop and checkpoints."""
