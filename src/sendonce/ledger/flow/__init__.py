"""A message's way, from the record that arrives to the last receipt."""
