"""Random clouds, and real packets to hold against the verdicts of `ml2 explain`."""
