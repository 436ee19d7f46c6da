"""What any daemon needs: writes that are retried, Events, a metrics endpoint, and the executor of evictions."""
