"""Real processes under random faults, judged at the receiving end. See docs/guarantees.md."""
