ALTER TABLE events ADD COLUMN IF NOT EXISTS live Bool;
-- Senders that give no start time name a run by its id alone.
ALTER TABLE events ADD INDEX IF NOT EXISTS by_run run_id TYPE bloom_filter(0.0001) GRANULARITY 1;

-- Exhausted as far as its attempts have arrived, though another may follow. Alerts leave such a run out.
ALTER TABLE runs ADD COLUMN IF NOT EXISTS unfinished Bool;
ALTER TABLE runs_1m ADD COLUMN IF NOT EXISTS unfinished Bool,
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, max_attempts, outcome, attempts, environment, attributes, unfinished);
ALTER TABLE runs_1h ADD COLUMN IF NOT EXISTS unfinished Bool,
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, max_attempts, outcome, attempts, environment, attributes, unfinished);
ALTER TABLE stages_1m ADD COLUMN IF NOT EXISTS unfinished Bool,
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, stage, verifier, advisory, environment, attributes, unfinished);
ALTER TABLE stages_1h ADD COLUMN IF NOT EXISTS unfinished Bool,
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, stage, verifier, advisory, environment, attributes, unfinished);
ALTER TABLE reasons_1m ADD COLUMN IF NOT EXISTS unfinished Bool,
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, stage, advisory, fingerprint, environment, attributes, unfinished);
ALTER TABLE reasons_1h ADD COLUMN IF NOT EXISTS unfinished Bool,
    MODIFY ORDER BY (loop, slot, started, service, model, version, variant, stage, advisory, fingerprint, environment, attributes, unfinished);

-- Records from the Collector's feed that a monitor has yet to finish. Taking a row adds one with `open` = -1, and the
-- pair merges away.
CREATE TABLE IF NOT EXISTS inbox
(
    id UUID,
    open Int8,
    records Array(String) CODEC(ZSTD(1)),
    made_at DateTime('UTC') DEFAULT now()
)
ENGINE = SummingMergeTree(open)
ORDER BY id
TTL made_at + INTERVAL 1 DAY DELETE WHERE open < 0;
