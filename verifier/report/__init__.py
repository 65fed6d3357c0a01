"""Pictures of a policy: figures, and a page to explore them in."""
