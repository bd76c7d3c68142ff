"""A reference whose labels are not a random sample: completed from an audit, or refused."""

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.errors import InputError
from priorwatch.stats.calibration_fit import fit_calibration
from priorwatch.stats.correction import logit, reweight

_LEAST_AUDITS = 20
_MOST_ROWS = 200_000
"""To which a log of audited rows alone is filled out."""
_ADVICE = (
    "A rate learnt from them would be far too high. Give a random sample of all traffic, or the "
    "daemon's output under --audit-rate with its labels"
)


def representative(
    raw: Floats, labels: Ints, audit: Floats, whole: bool, warnings: list[str]
) -> tuple[Ints, Ints, float]:
    """Rows and labels that stand for all traffic, and any error in logits beyond their own noise.

    ``audit`` is the probability with which each row was marked, or 0. With ``whole``, the user
    vouches that the rows are not only the flagged ones.
    """
    known = labels >= 0
    if found := _completed(raw, labels, audit):
        warnings.append(
            f"the audit's {np.count_nonzero(known & (audit > 0)):,} labels stand for the rows that "
            "have none, so small shifts will be missed; a longer log or a larger audit helps"
        )
        return found
    if not whole:
        _refuse_chosen(raw, known)
        warnings += _refuse_cut_off(raw[known], labels[known]) if raw.shape[1] == 2 else []
    if not known.all():
        warnings.append(
            f"{np.count_nonzero(~known):,} reference rows have no label and are left out; "
            "the rest must be a random sample of the traffic"
        )
    return np.flatnonzero(known), labels[known], 0.0


def _refuse_chosen(raw: Floats, known: Bools) -> None:
    """Raise if the rows with a label score unlike the others, beyond chance and by much."""
    share = known.mean()
    if share == 1:
        return
    rarer = int(raw.mean(axis=0).argmin())
    for score in (raw[:, rarer], raw.max(axis=1)):
        ranked = np.sort(score)
        rank = (ranked.searchsorted(score) + ranked.searchsorted(score, "right")) / 2 / len(score)
        # Mann and Whitney's statistic, less the half that it is for a random sample.
        lean = rank[known].mean() - rank[~known].mean()
        error = rank.std() / np.sqrt(len(rank) * share * (1 - share))
        if abs(lean) > 5 * error and abs(lean) * (1 - share) > 0.1:
            raise InputError(
                f"only {share:.1%} of the rows have a label, and they score unlike the rest, as "
                f"when only flagged rows are reviewed. {_ADVICE}; if no label means one class, "
                "give --default-label and --default-after"
            )


def _refuse_cut_off(raw: Floats, labels: Ints) -> list[str]:
    """Raise if two-class scores pile up against a lowest one, as those above a threshold do.

    A model's own scores mostly thin out toward their low end, or else tie there. A few do neither,
    so it takes a high cut and many positives as well to refuse. Short of that, it warns.
    """
    if len(raw) < 100 or labels.mean() < 0.1 or raw[:, 1].min() < 0.01:
        return []
    ranked, cut = logit(np.sort(raw[:, 1])), raw[:, 1].min()
    lowest, low, third = np.quantile(ranked, [0.002, 0.05, 0.3])
    ties = np.unique(ranked[: len(ranked) // 10], return_counts=True)[1].max() / len(ranked)
    if low - lowest >= 0.3 * (third - low) or ranked[0] <= lowest - 0.1 or ties >= 0.04:
        return []
    message = (
        f"the scores stop short at {cut:.3g}, as if these were only the rows that were flagged. "
        f"{_ADVICE}; if this is all traffic, say so with --labels-for all"
    )
    if 0.03 <= cut <= 0.98 and raw[:, 1].max() > 0.9 and labels.mean() > 0.25:
        raise InputError(message)
    return [message]


def _completed(raw: Floats, labels: Ints, audit: Floats) -> tuple[Ints, Ints, float] | None:
    """Labels for all the rows that an audit stands for; None if there is no audit to go by.

    The rows without a label draw one from the scores as calibrated on the others, moved so that
    each class has as many rows as the audit says (a difference estimator; Sarndal, Swensson and
    Wretman, 1992). Returns the row that each label is for, the labels, and the standard error of
    their shares, in logits.
    """
    rows, audited = np.arange(len(labels)), (audit > 0) & (labels >= 0)
    if np.count_nonzero(audited) < _LEAST_AUDITS or (labels.min() >= 0 and audit.min() == 0):
        return None
    # Audits that are still unanswered are taken to be like the answered ones.
    weights = audited / np.where(audited, audit, 1) * np.count_nonzero(audit) / audited.sum()
    if audit.min() > 0:  # The log holds nothing else, so each is repeated for those left out.
        weights *= max(min(_MOST_ROWS / weights.sum(), 1), 1 / weights[audited].min())
        rows = rows.repeat(np.diff(np.round(weights.cumsum() + 1e-9).astype(np.int64), prepend=0))
        first = np.diff(rows, prepend=-1) > 0
        raw, labels, weights = raw[rows], np.where(first, labels[rows], -1), weights[rows] * first
    known, classes = labels >= 0, raw.shape[1]
    if known.all():
        return None
    calibrated = fit_calibration(raw[known], labels[known])(raw)
    residuals = (labels[:, None] == np.arange(classes)) - calibrated
    totals = calibrated.sum(axis=0) + weights @ residuals
    variance = weights * (weights - 1) @ residuals**2
    guess = calibrated[~known]
    wanted = np.maximum(totals - np.bincount(labels[known], minlength=classes), guess.sum(0) / 4)
    for _ in range(50):
        guess = reweight(guess, wanted / (guess.sum(axis=0) + 1e-300))
    # Evenly spread draws, in order of score, add less noise than random ones.
    draws = np.empty(len(guess))
    draws[np.argsort(guess[:, -1], kind="stable")] = np.arange(len(guess)) * (5**0.5 - 1) / 2 % 1
    labels = labels.copy()
    labels[~known] = (draws[:, None] > guess.cumsum(axis=1)[:, :-1]).sum(axis=1)
    softness = (calibrated * (1 - calibrated)).sum()
    return rows, labels, float(np.sqrt(np.maximum(variance, 0).sum() * classes) / softness)
