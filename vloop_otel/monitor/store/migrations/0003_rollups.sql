-- Sums over runs that have ended, by the minute (_1m) and by the hour (_1h). Read them with FINAL.
-- `slot` is when the runs ended. `started` is when they began: it lets late events replace exactly the rows they touch.

CREATE TABLE IF NOT EXISTS runs_1m
(
    loop LowCardinality(String),
    slot DateTime('UTC') CODEC(Delta, LZ4),
    started DateTime('UTC') CODEC(Delta, LZ4),
    service LowCardinality(String),
    model LowCardinality(String),
    version LowCardinality(String),
    variant LowCardinality(String),
    max_attempts UInt32,
    outcome LowCardinality(String),
    attempts UInt32,                     -- of each run in the row, so the total is sum(attempts * runs)
    runs UInt64,
    stuck_runs UInt64,
    returned_rejected_runs UInt64,
    candidates UInt64,
    input_tokens Nullable(UInt64),
    output_tokens Nullable(UInt64),
    generate_usd Nullable(Float64),
    verify_usd Nullable(Float64),
    discarded_usd Nullable(Float64),
    stuck_usd Nullable(Float64),
    unpriced_steps UInt64,
    generate_s Nullable(Float64),
    verify_s Nullable(Float64),
    duration_s Nullable(Float64),
    revision UInt64,
    deleted UInt8,
    INDEX by_start started TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, max_attempts, outcome, attempts)
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS runs_1h AS runs_1m
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, max_attempts, outcome, attempts)
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS stages_1m
(
    loop LowCardinality(String),
    slot DateTime('UTC') CODEC(Delta, LZ4),
    started DateTime('UTC') CODEC(Delta, LZ4),
    service LowCardinality(String),
    model LowCardinality(String),
    version LowCardinality(String),
    variant LowCardinality(String),
    stage LowCardinality(String),
    verifier LowCardinality(String),
    advisory Bool,
    checks UInt64,
    accepted UInt64,
    rejected UInt64,
    unknown UInt64,
    errors UInt64,
    stale UInt64,
    rechecks UInt64,
    flips UInt64,
    usd Nullable(Float64),
    duration_s Nullable(Float64),
    revision UInt64,
    deleted UInt8,
    INDEX by_start started TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, stage, verifier, advisory)
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS stages_1h AS stages_1m
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, stage, verifier, advisory)
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS reasons_1m
(
    loop LowCardinality(String),
    slot DateTime('UTC') CODEC(Delta, LZ4),
    started DateTime('UTC') CODEC(Delta, LZ4),
    service LowCardinality(String),
    model LowCardinality(String),
    version LowCardinality(String),
    variant LowCardinality(String),
    stage LowCardinality(String),
    advisory Bool,
    fingerprint LowCardinality(String),
    template LowCardinality(String),     -- one of several where a verdict's code set the fingerprint
    rejections UInt64,
    runs UInt64,                         -- runs that met this cause
    stuck_runs UInt64,                   -- runs stuck on it
    stuck_usd Nullable(Float64),
    revision UInt64,
    deleted UInt8,
    INDEX by_start started TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, stage, advisory, fingerprint)
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS reasons_1h AS reasons_1m
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, stage, advisory, fingerprint)
SETTINGS index_granularity = 2048;
