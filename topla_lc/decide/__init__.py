"""From ballots to a verdict: combiners, calibration, abstention and stopping."""
