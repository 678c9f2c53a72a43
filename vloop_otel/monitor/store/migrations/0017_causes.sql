-- What has become of the fingerprints that earlier rules gave. Rejections that had `former` now have `fingerprint`.
-- An empty `fingerprint` means that too little of some was stored to tell. In such a loop, rows whose `former` is the
-- stamp of the rules, such as '~2', list the fingerprints that up-to-date senders have sent.
CREATE TABLE IF NOT EXISTS causes
(
    loop LowCardinality(String),
    former String,
    fingerprint String,
    template String,
    seen_at DateTime('UTC')              -- the last such run's start, or the first of those that were sent
)
ENGINE = ReplacingMergeTree(seen_at)
ORDER BY (loop, former, fingerprint);
