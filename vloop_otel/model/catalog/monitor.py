"""The metrics of `vloop serve`, under their Prometheus names.

Those that begin with `vloop_loop_`, `vloop_alert_` or `vloop_silence` are read from the store, so every server on one
store gives the same values: combine them with `max`, never `sum`. The rest describe one server. `environment` is empty
where runs name none, which Prometheus takes for no label. Attributes are never labels.
"""

from vloop_otel.model.catalog.metrics import Metric

_LOOP = ("loop", "environment")
_STAGE = (*_LOOP, "stage")
_NOTIFIER = ("notifier",)

LOOP_RUNS = Metric(
    "vloop_loop_runs_total", "counter", "{run}", (*_LOOP, "outcome"), "Stored runs that ended, by outcome."
)
LOOP_ATTEMPTS = Metric("vloop_loop_attempts_total", "counter", "{attempt}", _LOOP, "Attempts of those runs.")
LOOP_FIRST_PASSES = Metric(
    "vloop_loop_first_pass_runs_total", "counter", "{run}", _LOOP, "Runs accepted at their first attempt."
)
LOOP_STUCK_RUNS = Metric("vloop_loop_stuck_runs_total", "counter", "{run}", _LOOP, "Stuck runs.")
LOOP_CHECKS = Metric("vloop_loop_checks_total", "counter", "{check}", _STAGE, "Checks, by stage.")
LOOP_REJECTIONS = Metric("vloop_loop_rejections_total", "counter", "{check}", _STAGE, "Rejections, by stage.")
LOOP_TOKENS = Metric(
    "vloop_loop_tokens_total",
    "counter",
    "{token}",
    (*_LOOP, "direction"),
    "Tokens, input or output. Absent if unknown.",
)
LOOP_COST = Metric(
    "vloop_loop_cost_usd_total", "counter", "{USD}", (*_LOOP, "phase"), "Spend, generate or verify. Absent if unknown."
)
LOOP_MODEL_COST = Metric(
    "vloop_loop_model_cost_usd_total", "counter", "{USD}", (*_LOOP, "model"), "Spend, by the model that was paid."
)
LOOP_RUNNING = Metric("vloop_loop_running", "gauge", "{run}", _LOOP, "Runs that are open.")
LOOP_RUNNING_COST = Metric(
    "vloop_loop_running_usd", "gauge", "{USD}", _LOOP, "What the open runs have spent so far. Absent if unknown."
)
LOOP_MEAN_ATTEMPTS = Metric(
    "vloop_loop_mean_attempts", "gauge", "{attempt}", _LOOP, "Mean attempts of the runs that ended in the last hour."
)
LOOP_BASELINE = Metric(
    "vloop_loop_baseline_attempts", "gauge", "{attempt}", _LOOP, "The mean attempts that AttemptsDrift expects."
)
LOOP_WATCHED = Metric("vloop_loop_watched", "gauge", "1", _LOOP, "1 once the loop has a baseline, 0 while it warms up.")
LOOP_LAST_RUN = Metric(
    "vloop_loop_last_run_timestamp_seconds", "gauge", "s", _LOOP, "When the latest run ended, to the minute."
)
ALERT_FIRING = Metric(
    "vloop_alert_firing",
    "gauge",
    "1",
    ("alert", *_LOOP, "subject", "severity", "role"),
    "1 while such an alert fires, unless silenced. The role is `leader` for one alert of each incident, or `follower`.",
)
ALERT_SILENCED = Metric("vloop_silenced_alert", "gauge", "1", ALERT_FIRING.labels, "1 while it fires, silenced.")
SILENCE_END = Metric(
    "vloop_silence_end_timestamp_seconds", "gauge", "s", ("alert", *_LOOP), "When a silence ends. `*` stands for all."
)
INCIDENT_OPEN = Metric(
    "vloop_alert_incident_open",
    "gauge",
    "1",
    ("incident", "alert", *_LOOP, "severity"),
    "1 for each open incident that is not silenced, with the labels of the alert that opened it.",
)
LAST_EVALUATION = Metric(
    "vloop_last_evaluation_timestamp_seconds", "gauge", "s", (), "When alerts were last evaluated; 0 if never."
)
LOST_EVENTS = Metric(
    "vloop_lost_events_total", "counter", "{event}", ("cause",), "Events that were dropped or refused, by cause."
)
STORE_UP = Metric("vloop_store_up", "gauge", "1", (), "1 if this server could read the store for this scrape.")
EVALUATION_FAILURES = Metric(
    "vloop_evaluation_failures_total", "counter", "{evaluation}", (), "Rounds of this server in which a step failed."
)
EVALUATION_DURATION = Metric(
    "vloop_evaluation_duration_seconds", "gauge", "s", (), "How long this server's latest round took."
)
RECEIVED_RECORDS = Metric(
    "vloop_receiver_records_total",
    "counter",
    "{record}",
    ("result",),
    "Log records: stored, ignored or rejected. Of those stored: folded, or with a measure out_of_range.",
)
RECEIVER_RESPONSES = Metric(
    "vloop_receiver_responses_total", "counter", "{response}", ("code",), "Answers to OTLP requests, by HTTP status."
)
NOTIFICATIONS = Metric(
    "vloop_notifications_total", "counter", "{request}", ("notifier", "result"), "Notifications, sent or failed."
)
NOTIFICATIONS_PENDING = Metric(
    "vloop_notifications_pending",
    "gauge",
    "{notification}",
    _NOTIFIER,
    "Notifications that failed and are still unsent.",
)

MONITOR_METRICS = tuple(value for value in list(globals().values()) if isinstance(value, Metric))
