"""Pictures of a closed loop over time. No verdict depends on anything here."""
