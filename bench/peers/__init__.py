"""The same job on two job queues. Only this package imports them."""
