"""The scorecard's running sums, beside Hajek's ratio and its variance from all labels at once."""

from itertools import product

import numpy as np
import pytest

from priorwatch.engine.labels.scorecard import RECENT, SO_FAR, Graded, Scorecard

pytestmark = pytest.mark.twin


@pytest.mark.parametrize("classes", [4, 2])
def test_each_figure_is_a_weighted_ratio_with_the_variance_of_poisson_sampling(classes):
    rng, size, half_life = np.random.default_rng(0), 500, 900.0
    labels = Graded(
        outcomes=rng.random((size, 5, 2)),
        scores=rng.dirichlet(np.ones(classes), size),
        labels=rng.integers(classes, size=size),
        weights=rng.uniform(1, 20, (size, 2)) * (rng.random((size, 2)) < [1, 0.3]),
        sign=np.where(rng.random(size) < 0.1, -1.0, 1.0),
        row=10 * np.arange(size) + rng.integers(1500, size=size),
    )
    card = Scorecard.empty(classes)

    for batch in np.split(np.arange(size), [1, 200]):
        card.add(Graded._make(field[batch] for field in labels), half_life)

    assert labels.row.max() - half_life <= card.newest[0] <= labels.row.max()
    tops = np.hstack([labels.outcomes[..., 0], np.eye(classes)[labels.labels] - labels.scores])
    bottoms = np.hstack([labels.outcomes[..., 1], np.ones((size, classes))])
    fading = {SO_FAR: 1, RECENT: 0.5 ** ((card.newest[0] - labels.row) / half_life)}
    for span, sample, figure in product(fading, range(2), range(5 + classes)):
        a, b, w = tops[:, figure], bottoms[:, figure], labels.weights[:, sample]
        counted = labels.sign * w * fading[span]
        value = counted @ a / (counted @ b)
        variance = counted * fading[span] * (w - 0.7) @ (a - value * b) ** 2 / (counted @ b) ** 2
        assert card.ratio(span, sample, figure, 0.7)[:2] == pytest.approx((value, variance))
