-- To find the runs of one value of an attribute that has too many for the rollups, such as a user.
ALTER TABLE runs ADD INDEX IF NOT EXISTS by_attribute attributes TYPE tokenbf_v1(4096, 3, 0) GRANULARITY 1;
ALTER TABLE runs MATERIALIZE INDEX by_attribute;
