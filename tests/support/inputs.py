"""Simulated logs that carry their model's inputs."""

import numpy as np
import pandas as pd
from scipy.special import expit

COUNTRIES = ["BR", "DE", "FR", "GB", "IN", "JP", "MX", "NG", "PL", "SE", "TR", "US"]


def draw(rows, rate=0.1, seed=0, separation=2.5, brazil=None):
    """A log whose score rests on `amount` and `age`. `brazil` is the rate in that country."""
    rng = np.random.default_rng([seed, rows])
    country = rng.choice(COUNTRIES, rows)
    label = rng.random(rows) < np.where(country == "BR", brazil or rate, rate)
    size, age = rng.normal(np.outer([0.8, 0.6], label - 0.5) * separation)
    log = {
        "score": expit(separation * (0.8 * size + 0.6 * age) - 2.2),
        "label": label * 1,
        "amount": np.exp(4 + size).round(2),
        "age": (45 + 8 * age).round(),
        "country": country,
        "device": rng.choice(["phone", "laptop", "tablet"], rows, p=[0.5, 0.3, 0.2]),
    }
    return pd.DataFrame(log)
