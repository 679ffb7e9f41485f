"""Runnable flows: `faust -A examples.<name> worker`. BROKER_URL names another broker."""
