-- To find one run by its id or its trace, and the runs that ended in a period, without reading them all.
ALTER TABLE runs ADD INDEX IF NOT EXISTS by_id run_id TYPE bloom_filter(0.001) GRANULARITY 1;
ALTER TABLE runs ADD INDEX IF NOT EXISTS by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1;
ALTER TABLE runs ADD INDEX IF NOT EXISTS by_end ended_at TYPE minmax GRANULARITY 1;

-- In the background. Until it is done, older runs are found more slowly.
ALTER TABLE runs MATERIALIZE INDEX by_id, MATERIALIZE INDEX by_trace, MATERIALIZE INDEX by_end;
