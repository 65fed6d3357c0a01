"""Where a logged trace goes among the regions."""
