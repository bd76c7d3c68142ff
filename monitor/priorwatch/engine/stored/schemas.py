"""What each stored record holds: its fields by name, and each array's type and shape.

An entry bears the name of the class that the record is read into. ``cells:byte[S,32]{0:C}`` is an
array of that type and shape, whose values are at least 0 and below ``C``. ``S``, ``K`` and ``C``
are the baseline's segments (the whole model is one), classes and cells. A size in lower case may
be anything, but is the same throughout one record. A field without a shape is no array, and has
the type that its class gives it.

The kernels check no index, so give a range to every value that one of them uses as an index.
"""

from collections.abc import Callable
from typing import Any

DTYPES = {
    "float": "<f8",
    "share": "<f8",  # From 0 to 1, and never NaN: kernels look shares up in tables.
    "int": "<i8",
    "int32": "<i4",
    "byte": "|u1",
    "bool": "|b1",
}

RECORDS = {
    # A baseline.
    "Baseline": """classes scale calibration tolerance rows segments profiles cells r2:float[K,g]
        too_weak sample quality warnings fingerprint standard variation inputs""",
    "Standard": "centre unit",
    "Classes": "names values per_class",
    "Calibration": "link slopes:float[f] bias:float[K]",
    "Link": "method floor knots:float[2,n]",
    "Profiles": """prior:share[S,K] error:float[S,K] softness:float[S,K] counts:float[S,K]
        cells:share[S,C,K] tilt:float[S,K]""",
    "Envelope": """ordered:bool[S] design_effect:float[S,2]{1:} limit:float[S,5,2]{0:}
        wander:float[S,5,2]{0:} ties:share[S] rhythm:float[h,K]{0:} response
        calibration_wander{0:}""",
    "Cells": "edges:float[g,e]",
    "Sample": "calibrated:share[n,K] labels:int[n]{0:K} weights:float[n] fields:float[n]",
    "InputProfile": """digest binnings group_rows:float[g]{0:} groups:int[K]{0:g}
        shares:float[g,i,b]{0:} responses:float[g,g] covariance:float[g,g] moments:float[m,3,i,b]
        wander:float[4,i]{0:} reach:float[4,i]{0:} calendar:bool[i] timed fault_limits:share[i,5]
        slices:int[s,2]{0:} surprise:float[s,i,b] run_limits:float[s,i] unlike""",
    "Binning": "name categories edges magnitudes",
    # Rows on their way to the learner.
    "Summary": """model baseline calibrated:share[n,K] ts:int[n] cell:byte[n]{0:C}
        segment:int32[n]{-1:S} counts:int32[n]{0:} rejected:bool[n] costs:float[n,f]
        unknown_segments inputs:byte[n,i] binning""",
    "Labelled": """model baseline calibrated:share[n,K] ts:int[n] raw:float[n] fields:float[n,f]
        key:int[n] row:int[n] decision:int[n] audit:share[n] weight:float[n]{1:} labels:int[n]{0:K}
        previous:int[n]{-1:K} due_row:int[n] due_ts:int[n] inputs:byte[n,i]""",
    # A snapshot of one model.
    "ModelState": "baseline intake incidents ledger stages schedule latest episodes labels recent"
    " inputs accounts",
    "InputHealth": """accepted{0:} rejected{0:} share read_then holds suspect heard heard_rows
        longest_gap segments models""",
    "Sightings": "last patience",
    "PolicyLedger": "current history frozen{0:S} orders next_version caution terms",
    "Draft": "segment{0:S} rule version row ts reason",
    "Rule": "prior:share[K] power caution",
    "Schedule": """prior:share[S,K] power:float[S] regret:float[S] unreviewed:int[S] code:int[S]
        unseen:int[S]""",
    "Latest": """shares:float[3,S,K] rows:int[S] statistic:float[S] misfit:float[S] reliable:bool[S]
        factors:float[S,4] expected""",
    "Episode": "news absorbed_until patience calm_row calm_clock",
    # Its stages.
    "Stages": """buffers gauge tracker detector lifecycle traffic usual:share[S,K]
        first_rows:float[c,k]{0:} decimals{2:10}""",
    "Buffers": """scores:share[S,32,K] cells:byte[S,32]{0:C} filled:int[S]{0:32} opened:int[S]
        counters:int[10]""",
    "GaugeState": "variogram windows normal ties",
    "Variogram": """rows:float[S,5,2] sums:float[S,5,2,f] squares:float[S,5,2,f] pairs:float[S,5]
        between:float[S,5,2] within:float[S,5,2] excess:float[S,5,2,24]
        surprise:float[S,5,2,24] design_effect:float[S,2]{1:} wander:float[S,5,2]{0:}""",
    "Windows": """weight:float[S,5] squared_weight:float[S,5] means:float[S,5,f] waited:float[S,5]
        mixture:float[S,5,g] residual:float[S,5,C] distance:float[S,5,2] standing:int[S,5,2]
        misfit:float[S,5] clearness:float[S,5]""",
    "Normal": "level:float[S,K] cells:float[S,C] residual:float[S,C] rows:float[S]",
    "Ties": """scores:float[S,64] place:int[S]{0:64} share:float[S] latest:float[S]
        accepted:float[S]""",
    "Tracker": """priors:share[S,K,8] variance:float[S,8] weights:share[S,8] decided:float[S,K]
        tallies:float[S,K,3,2] jump_variance:float[S,K] recent:float[S,K,3]""",
    "Detector": """evidence:float[S,w,16] onset_row:float[S,w,16] onset_clock:float[S,w,16]
        joint:float[S] joint_onset_row:float[S] joint_onset_clock:float[S] joint_peak:float[S]
        joint_prior:share[S,K] last_row:float[S] last_clock:float[S] last_whole:float[S]""",
    "Lifecycle": """phase:int[S]{0:4} signal:int[S]{0:6} lasted:float[S] patience:float[S]
        news:int[S] since_news:float[S] since_break:float[S] pending:bool[S]""",
    "Traffic": "mixed:share[K] last_row:float[S] aim:share[K] variance:float[K]",
    # Its inputs.
    "WatchState": """digest rows:byte[n,w] segments:int32[n] faults counts:float[2,f]{0:}
        scores:float[2,g]{0:} fault:int[i]{-1:5} incident:int[i]{-2:i} taken{0:} lead clock
        losses""",
    "LossRows": "rows:byte[n,w] taken{0:}",
    "Faults": """excess:float[i,5] raised:bool[i,5] previous:byte[w] value:byte[s,i] run:int[s,i]
        age:int[s,i] idle:int[s] standing:float[s,i] longest:float[s,i] changes:int[i]
        present:bool[i]""",
    # Its labels.
    "LabelState": "lessons scorecard refinement expectation losses waiting labelled audited"
    " corrected scores",
    "Expectation": "sums:float[2,5]",
    "Lessons": """past selection regression mixture savings prior_fit residuals level:float[K]
        totals:float[3,K] taught:int[1] heard:int[1] patience:int[1]{1:} outnumbered:int[1]{-1:K}
        changed:bool[1]""",
    "AdjustmentHistory": """features:float[n,4,K] adjustments:float[n,8,k] totals:float[n,3,K]
        cells:float[n,C] row:int[n] clock:int[n] mean_scores:float[3,K] used:int[1]{1:n}""",
    "LabelTally": """labels:float[C,K] expected:float[C] scores:float[K] counts:float[K]
        newest:int[1] kind:int[1]{0:4}""",
    "Regression": """bias:float[3,K] slopes:float[3,5] bias_precision:float[3,K]
        cross_precision:float[3,K,5] slope_precision:float[3,5,5]""",
    "Mixture": "weights:share[4] lead:float[4] variance:float[1]",
    "Savings": "saved:float[3] variance:float[3] stretch:float[3]",
    "PriorFit": "shares:share[K] errors:float[3]",
    "Residuals": """residual:float[K] softness:float[K] products:float[K] pairs:float[K]
        noise:float[K]""",
    "Refinement": "difference:float[S,K] softness:float[S,K] rows:float[S]",
    "Scorecard": "sums:float[2,2,f,5] squares:float[2,2,f,5] newest:int[1]",
    "LabelAccounts": "counts judged reason",
    "LossHistory": "groups open_group mean before degraded",
    # An engine, a saved monitor, and a checkpoint of `run --follow`.
    "_EngineState": "learner joiner",
    "JoinerState": "models names events early",
    "StoreState": "classes{2:} fields{0:} serial{0:} times:int[t] pages expired inputs{0:}",
    "StoredPage": "keys:int[n] records weights end newest",
    "EarlyLabels": """key:int[n] name:int[n]{0:} known_at:int[n] serial:int[n] fate:int[n]{-1:7}
        model:int[n]""",
    "_Saved": "settings classes baselines engine alerts",
    "Checkpoint": "engine outbox feeds answers policies history",
    "HistoryEnd": "generation{0:} size{0:}",
    "FeedState": "name position rows format header spelling retired headers olddirs",
    "Position": "inode modified offset line mark serial",
    "Header": "names delimiter line padded",
    "Answer": "policies refusal",
}

RULES: dict[str, Callable[[Any, dict[str, int]], bool]] = {
    "Envelope": lambda _, size: size["h"] in (0, 24, 168),
    "Baseline": lambda baseline, size: (
        len(baseline.cells) <= 256
        and len(baseline.cells.edges) == (1 if size["K"] == 2 else min(size["K"], 10))
    ),
    "InputProfile": lambda profile, size: (
        len(profile.binnings) == size["i"] > profile.slices[:, 0].max()
        and max(binning.size for binning in profile.binnings) <= size["b"] < 64
        and size["m"] - 1 == size["g"] == profile.groups.max() + 1
    ),
    "Standard": lambda standard, _: standard.unit > 0,
    "Calibration": lambda fit, size: size["f"] == 1 + (fit.link.method == "beta"),
    "PolicyLedger": lambda ledger, _: all(s == d.segment for s, d in enumerate(ledger.current)),
    "ModelState": lambda state, size: (
        not state.stages
        or (
            state.ledger is not None
            and len(state.ledger.current) == size["S"] > max(state.episodes, default=0)
        )
    ),
    "JoinerState": lambda joiner, _: joiner.early.name.max(initial=-1) < len(joiner.names),
}
"""What must hold of a record beyond its entry, given the sizes."""
