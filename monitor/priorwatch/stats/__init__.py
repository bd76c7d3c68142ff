"""Prior-shift statistics as pure functions on arrays.

Scores are ``(n, K)`` class probabilities and priors are ``(K,)``, for 2 to 1,000 classes.
"""

from priorwatch.stats.calibration import Calibration
from priorwatch.stats.calibration_fit import fit_calibration
from priorwatch.stats.confusion import confusion_estimate, confusion_matrix
from priorwatch.stats.correction import correct_posterior, two_columns
from priorwatch.stats.em import PriorEstimate, estimate_prior, log_likelihood
from priorwatch.stats.intervals import prior_interval, reference_error
from priorwatch.stats.wilks import ShiftTest, guard_tolerance, wilks_test

__all__ = [
    "Calibration",
    "PriorEstimate",
    "ShiftTest",
    "confusion_estimate",
    "confusion_matrix",
    "correct_posterior",
    "estimate_prior",
    "fit_calibration",
    "guard_tolerance",
    "log_likelihood",
    "prior_interval",
    "reference_error",
    "two_columns",
    "wilks_test",
]
