"""Guards: limits and masks that are built into a policy's file. docs/internals/repair.md explains them."""
