"""The classifier in the call shapes of other brokers: `fink`, `alerce`, `ampel` and `lasair`."""
