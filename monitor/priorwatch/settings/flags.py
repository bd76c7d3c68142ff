"""The short names of settings: flags on the command line, and keywords in Python.

``--cost-fn`` is ``cost_fn=``, so a row added here serves both.
"""

# Each row: flag, configuration key, placeholder (None for a switch), help.
Flags = tuple[tuple[str, str, str | None, str], ...]

REFERENCE: Flags = (
    ("--reference", "reference", "REF", "a labelled log, or a baseline written by fit"),
    (
        "--training-prior",
        "training_prior",
        "SHARE",
        "with no labelled log: the share the model was trained on, or a=0.2,b=0.5,c=0.3",
    ),
)
SPAN: Flags = (
    (
        "--reference-until",
        "reference_until",
        "TIME|ROWS",
        "the log's rows before this are the reference, and the rest the stream",
    ),
    ("--since", "since", "TIME|ROWS", "leave out the log's rows before this"),
    ("--until", "until", "TIME|ROWS", "leave out the log's rows from this on"),
)
INPUT: Flags = (
    ("--score", "input.score", "COLUMN", "the positive class's score (default: score)"),
    ("--class-prefix", "input.class_prefix", "TEXT", "starts each class's score (default: p_)"),
    ("--predicted", "input.predicted", "COLUMN", "the score is that of the class in this column"),
    ("--layout", "input.layout", "SERVER", "kserve, mlflow, sagemaker or huggingface"),
    ("--predictions", "input.predictions", "PATH", "the list of events in each line or message"),
    ("--label", "input.label", "COLUMN", "the true class (default: label)"),
    ("--time", "input.time", "COLUMN", "the event time (default: ts)"),
    ("--id", "input.id", "COLUMN", "what late labels are joined by (default: id)"),
    ("--model-column", "input.model", "COLUMN", "the model's name (default: model)"),
    ("--version-column", "input.version", "COLUMN", "the model's version"),
    ("--segment", "input.segment", "COLUMN", "follow each value of this column separately"),
    ("--inputs", "input.inputs", "A,B,...", "the fields to watch, auto (default) or none"),
    (
        "--positive",
        "input.positive",
        "LABEL",
        "the class that the score is of (default: 1, true or yes)",
    ),
    ("--scale", "input.scale", "SCALE", "probability (default), logit or percent"),
    ("--decimal", "input.decimal", "MARK", "the decimal mark: . or ,"),
    ("--date-order", "input.date_order", "ORDER", "day-first or month-first, for 01/02/2024"),
    ("--time-format", "input.time_format", "FORMAT", "s, ms, us, ns, excel, or as in %%Y%%m%%d"),
    ("--timezone", "input.timezone", "ZONE", "the zone of times that name none (default: UTC)"),
    ("--format", "input.format", "FORMAT", "csv, jsonl or parquet (default: by content)"),
    ("--delimiter", "input.delimiter", "CHAR", "default: comma, semicolon, tab or bar"),
    ("--encoding", "input.encoding", "NAME", "of text files (default: utf-8)"),
    ("--batch-rows", "input.batch_rows", "ROWS", "the most read at a time (default: 600,000)"),
)
COSTS: Flags = (
    ("--cost-fp", "costs.fp", "COST", "the cost of flagging a negative (default: 1)"),
    ("--cost-fn", "costs.fn", "COST", "the cost of missing a positive (default: 1)"),
)
MONITOR: Flags = (
    (
        "--false-alarms",
        "monitor.false_alarms",
        "BUDGET",
        'how rare they must be (default: "one per 20 million rows")',
    ),
    ("--min-change", "monitor.min_change", "SHARE", "move in odds worth an alert (default: 0.2)"),
    ("--tolerance", "monitor.tolerance", "LOGITS", "calibration error that is not a shift"),
    ("--window", "monitor.window", "DURATION", "the longest block in event time (default: 1h)"),
    ("--silence", "monitor.silence", "DURATION", "alert when a model sends nothing for this long"),
)
LIMITS: Flags = (
    ("--shadow", "limits.shadow", None, "publish what would change, and apply nothing"),
    ("--review-capacity", "limits.review_capacity", "SHARE", "the largest share to flag"),
    ("--max-step", "limits.max_step", "FACTOR", "the most that one policy may move the odds"),
)
LABELS: Flags = (
    ("--label-delay", "labels.delay", "ROWS|DURATION", "when a row's label would have been known"),
    ("--labels", "labels.file", "FILE", "late labels to join by id"),
    ("--labels-for", "labels.labels_for", "WHICH", "all (default), or flagged and audited rows"),
    ("--audit-rate", "labels.audit_rate", "SHARE", "mark this share of events for labelling"),
    ("--default-label", "labels.default_label", "CLASS", "of an event that gets no label"),
    ("--default-after", "labels.default_after", "ROWS|DURATION", "how long to wait for one"),
)
PERIODS: Flags = (
    ("--period", "period", "ROWS|DURATION", "of periods.parquet (default: one that suits the log)"),
)
GRADING_LABELS: Flags = (*LABELS[1:3], *LABELS[4:])
KAFKA: Flags = (
    ("--brokers", "kafka.brokers", "HOST:PORT", "the Kafka cluster"),
    ("--topic", "kafka.topic", "TOPIC", "the topic that holds the model's predictions"),
    ("--client", "kafka.client", "NAME", "confluent (default) or kafka-python"),
    ("--prefix", "kafka.prefix", "TEXT", "starts the output topics' names (default: the topic)"),
    ("--group", "kafka.group", "NAME", "the consumer group (default: priorwatch.PREFIX)"),
)
TITLES = {
    REFERENCE: "reference",
    SPAN: "which rows",
    PERIODS: "results",
    INPUT: "columns and formats",
    COSTS: "costs",
    MONITOR: "sensitivity",
    LIMITS: "limits on action",
    LABELS: "late labels",
    GRADING_LABELS: "labels",
}
EVERYTHING = (REFERENCE, SPAN, COSTS, LABELS, MONITOR, LIMITS, INPUT)
