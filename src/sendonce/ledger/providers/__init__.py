"""What all processes know of providers: pauses, turns, logs and refused addresses."""
