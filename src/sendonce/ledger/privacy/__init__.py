"""Personal data over time: retention, erasure, export and re-encryption."""
