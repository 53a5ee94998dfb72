"""What the web console keeps on disk: events, samples, and the fleet as it was last seen."""
