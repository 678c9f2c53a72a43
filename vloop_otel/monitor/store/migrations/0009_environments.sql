-- Where a run belongs. `attributes` is a JSON object of texts with sorted keys, or empty.
ALTER TABLE events ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS attributes String;
ALTER TABLE runs ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS attributes String;

-- In rollups, a value beyond the limit of its key is '(other)'.
ALTER TABLE runs_1m
    ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS attributes LowCardinality(String),
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, max_attempts, outcome, attempts, environment, attributes);
ALTER TABLE runs_1h
    ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS attributes LowCardinality(String),
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, max_attempts, outcome, attempts, environment, attributes);
ALTER TABLE stages_1m
    ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS attributes LowCardinality(String),
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, stage, verifier, advisory, environment, attributes);
ALTER TABLE stages_1h
    ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS attributes LowCardinality(String),
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, stage, verifier, advisory, environment, attributes);
ALTER TABLE reasons_1m
    ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS attributes LowCardinality(String),
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, stage, advisory, fingerprint, environment, attributes);
ALTER TABLE reasons_1h
    ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS attributes LowCardinality(String),
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, stage, advisory, fingerprint, environment, attributes);

-- `segment` is a JSON object, or empty where the alert concerns all runs.
ALTER TABLE alerts ADD COLUMN IF NOT EXISTS environment LowCardinality(String), ADD COLUMN IF NOT EXISTS segment String;
ALTER TABLE baselines ADD COLUMN IF NOT EXISTS environment LowCardinality(String), MODIFY ORDER BY (loop, hour, environment);
ALTER TABLE loop_status ADD COLUMN IF NOT EXISTS environment LowCardinality(String), MODIFY ORDER BY (loop, environment);
ALTER TABLE normals ADD COLUMN IF NOT EXISTS environment LowCardinality(String), MODIFY ORDER BY (loop, accepted_at, environment);

-- The values of `key` that the rollups keep for runs that started on a day. Also the lists '(keys)' and '(combinations)'.
CREATE TABLE IF NOT EXISTS places
(
    loop String,
    day UInt32,
    key String,
    names Array(String),
    revision UInt64
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY (day, loop, key)
SETTINGS index_granularity = 256;
