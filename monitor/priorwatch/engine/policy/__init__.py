"""From the prior to aim for to numbered policies, within the limits."""
