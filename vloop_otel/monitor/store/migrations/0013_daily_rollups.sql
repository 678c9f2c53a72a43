-- Sums by the day, for the days before the fact 'days_summed_before'. A refresh fills them once the store is large.
-- In the tables *_1d, `attributes` stays empty. The tables *_1d_split have the same sums for each combination.
-- There is none for reasons: with a row for each cause in each segment, a day would be no smaller than its hours.
-- These tables seldom change, so they are merged at once: FINAL then costs a quarter.

CREATE TABLE IF NOT EXISTS runs_1d AS runs_1m
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, max_attempts, outcome, attempts, environment, unfinished)
SETTINGS index_granularity = 2048, min_age_to_force_merge_seconds = 60, min_age_to_force_merge_on_partition_only = 1;

-- The minutes in which the row's first and last runs ended.
ALTER TABLE runs_1d ADD COLUMN IF NOT EXISTS first_slot DateTime('UTC'), ADD COLUMN IF NOT EXISTS last_slot DateTime('UTC');

CREATE TABLE IF NOT EXISTS runs_1d_split AS runs_1d
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, max_attempts, outcome, attempts, environment, attributes, unfinished)
SETTINGS index_granularity = 2048, min_age_to_force_merge_seconds = 60, min_age_to_force_merge_on_partition_only = 1;

CREATE TABLE IF NOT EXISTS stages_1d AS stages_1m
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, stage, verifier, advisory, environment, unfinished)
SETTINGS index_granularity = 2048, min_age_to_force_merge_seconds = 60, min_age_to_force_merge_on_partition_only = 1;

CREATE TABLE IF NOT EXISTS stages_1d_split AS stages_1m
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, stage, verifier, advisory, environment, attributes, unfinished)
SETTINGS index_granularity = 2048, min_age_to_force_merge_seconds = 60, min_age_to_force_merge_on_partition_only = 1;

CREATE TABLE IF NOT EXISTS reasons_1d AS reasons_1m
ENGINE = ReplacingMergeTree(revision, deleted)
PARTITION BY toYYYYMM(slot)
ORDER BY (loop, slot, started, service, model, version, variant, stage, advisory, fingerprint, environment, unfinished)
SETTINGS index_granularity = 2048, min_age_to_force_merge_seconds = 60, min_age_to_force_merge_on_partition_only = 1;
