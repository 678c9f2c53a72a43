-- One row for each firing. Read with FINAL. It fires while resolved_at is null.
CREATE TABLE IF NOT EXISTS alerts
(
    id String,
    name LowCardinality(String),
    loop LowCardinality(String),
    subject String,
    severity LowCardinality(String),
    fired_at DateTime64(3, 'UTC'),
    resolved_at Nullable(DateTime64(3, 'UTC')),
    since DateTime64(3, 'UTC'),
    summary String,
    explanation String,
    details String,
    -- The id of the alert that leads the incident, which is the row's own id if it leads.
    incident String,
    -- Higher once resolved, so that a slower evaluator cannot reopen an alert.
    revision UInt8 DEFAULT if(resolved_at IS NULL, 0, 1)
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY (loop, id);

-- The heartbeat: one row for each finished evaluation.
CREATE TABLE IF NOT EXISTS evaluations
(
    evaluated_at DateTime64(3, 'UTC'),
    duration_s Float64,
    loops UInt32,
    firing UInt32
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(evaluated_at)
ORDER BY evaluated_at;

-- The mean attempts that AttemptsDrift expected in each hour that had runs. Read with FINAL.
CREATE TABLE IF NOT EXISTS baselines
(
    loop LowCardinality(String),
    hour DateTime('UTC'),
    mean_attempts Float64
)
ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(hour)
ORDER BY (loop, hour);

-- Each loop at its latest evaluation. Read with FINAL. The status is 'warming up' or 'watching'.
CREATE TABLE IF NOT EXISTS loop_status
(
    loop LowCardinality(String),
    evaluated_at DateTime64(3, 'UTC'),
    status LowCardinality(String),
    baseline_runs UInt64,
    -- Tells the next evaluation which rollups have changed since this one.
    seen UInt64
)
ENGINE = ReplacingMergeTree(evaluated_at)
ORDER BY loop;

-- One row for each `vloop accept`: from accepted_at on, the baseline holds only runs after `since`.
CREATE TABLE IF NOT EXISTS normals
(
    loop LowCardinality(String),
    accepted_at DateTime64(3, 'UTC'),
    since DateTime64(3, 'UTC')
)
ENGINE = ReplacingMergeTree
ORDER BY (loop, accepted_at);
