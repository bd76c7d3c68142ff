"""Results for a person: the closing lines, ``report.html`` and the live page."""
