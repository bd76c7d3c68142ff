"""QuaPy's EM with bias-corrected temperature scaling. Runs in the peers' environment."""

import sys

import numpy as np
from quapy.method.aggregative import EMQ
from sklearn.dummy import DummyClassifier

given = np.load(sys.argv[1])
# QuaPy's calibration takes logarithms, and the stored scores hold exact zeros.
reference, pool = (np.maximum(given[name], 1e-15) for name in ("reference", "pool"))
quantifier = EMQ.EMQ_BCTS(DummyClassifier().fit(reference, given["labels"]), False, val_split=None)
quantifier.aggregation_fit(reference, given["labels"])
np.save(sys.argv[2], [quantifier.aggregate(pool[rows]) for rows in given["draws"]])
