"""One description of where a model stands, and the words that pages and terminals make of it."""

from priorwatch.report.verdict.judging import Tone, Verdict, badge, judge, judge_run

__all__ = ["Tone", "Verdict", "badge", "judge", "judge_run"]
