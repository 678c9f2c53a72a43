-- The record. A second delivery has the same key and replaces the first, so read it with FINAL.
-- The highest `attempt` wins because the store only ever raises it, for runs that cross processes.
CREATE TABLE IF NOT EXISTS events
(
    v UInt8,
    kind LowCardinality(String),
    id String,
    ts DateTime64(9, 'UTC') CODEC(Delta, LZ4),
    service LowCardinality(String),
    loop LowCardinality(String),
    run_id String,
    started_at DateTime64(9, 'UTC') CODEC(Delta, LZ4),
    trace_id String,
    span_id String,
    resumed Bool,
    task String,
    version LowCardinality(String),
    variant LowCardinality(String),
    max_attempts UInt32,
    parent_run_id String,
    process LowCardinality(String),
    attempt UInt32,
    model LowCardinality(String),
    provider LowCardinality(String),
    duration_s Nullable(Float64),
    input_tokens Nullable(UInt64),
    output_tokens Nullable(UInt64),
    cached_tokens UInt64,
    cache_write_tokens UInt64,
    usd Nullable(Float64),
    verdict LowCardinality(String),
    error LowCardinality(String),
    candidate String,
    candidate_sha String,
    sibling Bool,
    context String CODEC(ZSTD(1)),
    content String CODEC(ZSTD(1)),
    stage LowCardinality(String),
    verifier LowCardinality(String),
    advisory Bool,
    required_passes UInt32,
    reason String CODEC(ZSTD(1)),
    fingerprint LowCardinality(String),
    template LowCardinality(String),
    signature String,
    score Nullable(Float64),
    stale Bool,
    outcome LowCardinality(String),
    returned Bool,
    returned_rejected Bool,
    correct Bool,
    count UInt64,
    received_at DateTime('UTC') DEFAULT now(),
    INDEX by_start started_at TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(attempt)
PARTITION BY toYYYYMM(started_at)
ORDER BY (loop, started_at, run_id, id)
SETTINGS index_granularity = 2048;

-- The latest label of each run. `loop` is empty where the label named only the run's id.
CREATE TABLE IF NOT EXISTS labels
(
    run_id String,
    loop LowCardinality(String),
    correct Bool,
    ts DateTime64(9, 'UTC')
)
ENGINE = ReplacingMergeTree(ts)
ORDER BY (run_id, loop);

CREATE MATERIALIZED VIEW IF NOT EXISTS events_to_labels TO labels AS
SELECT run_id, loop, correct, ts FROM events WHERE kind = 'label';

-- Stretches of start time that have new events. Deriving one adds a row with `open` = -1, and the pair merges away.
CREATE TABLE IF NOT EXISTS marks
(
    id UUID,
    open Int8,
    first UInt32,
    last UInt32,
    loops Array(String),
    events UInt64,
    made_at DateTime('UTC')
)
ENGINE = SummingMergeTree(open)
ORDER BY id;

CREATE MATERIALIZED VIEW IF NOT EXISTS events_to_marks TO marks AS
SELECT
    generateUUIDv4() AS id,
    toInt8(1) AS open,
    toUnixTimestamp(min(started_at)) AS first,
    toUnixTimestamp(max(started_at)) AS last,
    groupUniqArray(toString(loop)) AS loops,
    count() AS events,
    now() AS made_at
FROM events
WHERE kind NOT IN ('label', 'exit', 'loss')
GROUP BY toStartOfHour(started_at);

-- Small facts about the store itself, such as how far retention has cut.
CREATE TABLE IF NOT EXISTS facts
(
    name String,
    value Int64
)
ENGINE = ReplacingMergeTree(value)
ORDER BY name;
