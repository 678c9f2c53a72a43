-- One row for each run, derived from its events and derived again when more arrive. Read it with FINAL.
CREATE TABLE IF NOT EXISTS runs
(
    loop LowCardinality(String),
    started_at DateTime64(9, 'UTC') CODEC(Delta, LZ4),
    run_id String,
    ended_at DateTime64(9, 'UTC') CODEC(Delta, LZ4),  -- while it is running, its latest event
    outcome LowCardinality(String),                   -- an outcome, or 'running'
    service LowCardinality(String),
    model LowCardinality(String),                     -- of its first generate call
    version LowCardinality(String),
    variant LowCardinality(String),
    max_attempts UInt32,                              -- 0 where none was declared
    task String,
    trace_id String,
    parent_run_id String,
    process LowCardinality(String),
    attempts UInt32,
    candidates UInt32,
    stuck Bool,
    stuck_fingerprint LowCardinality(String),         -- the cause of its last repeated rejection
    returned Bool,
    returned_rejected Bool,
    input_tokens Nullable(UInt64),
    output_tokens Nullable(UInt64),
    generate_usd Nullable(Float64),
    verify_usd Nullable(Float64),
    discarded_usd Nullable(Float64),                  -- spend on every candidate but the accepted one
    stuck_usd Nullable(Float64),                      -- spend on attempts that repeated a rejection
    unpriced_steps UInt32,
    generate_s Nullable(Float64),
    verify_s Nullable(Float64),
    duration_s Nullable(Float64),
    by_attempt Nested
    (
        number UInt32,
        verdict LowCardinality(String),               -- accepted, rejected or unverified
        repeated Bool,                                -- rejected as the attempt before was
        fingerprint LowCardinality(String),           -- of its last gating rejection
        generate_usd Nullable(Float64),
        verify_usd Nullable(Float64),
        generate_s Nullable(Float64),
        verify_s Nullable(Float64)
    ),
    checks Nested
    (
        attempt UInt32,
        stage LowCardinality(String),
        verifier LowCardinality(String),
        advisory Bool,
        verdict LowCardinality(String),
        fingerprint LowCardinality(String),
        template LowCardinality(String),
        stale Bool,
        recheck Bool,                                 -- this stage had judged this candidate before
        flip Bool,                                    -- and now gave the other verdict
        usd Nullable(Float64),
        duration_s Nullable(Float64)
    ),
    revision UInt64,
    INDEX by_start started_at TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(revision)
PARTITION BY toYYYYMM(started_at)
ORDER BY (loop, started_at, run_id)
SETTINGS index_granularity = 2048;

-- Where runs are still open, so that they can be called abandoned without a scan of `runs`.
CREATE TABLE IF NOT EXISTS open_runs
(
    loop LowCardinality(String),
    started DateTime('UTC'),
    process LowCardinality(String),
    runs UInt64,
    quiet_since DateTime64(9, 'UTC'),
    revision UInt64,
    deleted UInt8
)
ENGINE = ReplacingMergeTree(revision, deleted)
ORDER BY (loop, started, process)
TTL toDateTime(intDiv(revision, 1000000000)) + INTERVAL 1 DAY DELETE WHERE deleted = 1;
