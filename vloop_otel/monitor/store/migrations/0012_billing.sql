-- For a step that has no price: why, and what else its price depends on.
ALTER TABLE events
    ADD COLUMN IF NOT EXISTS billing String CODEC(ZSTD(1)), ADD COLUMN IF NOT EXISTS unpriced LowCardinality(String);
