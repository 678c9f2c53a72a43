-- The Collector's records, each with its `refusal`: a fault of its own, the store's retention, or the limit on loops.
-- A view cannot add to `names`, so a loop also holds a place by its recent runs, derived or not.
WITH
    (SELECT max(value) FROM $store.facts WHERE name = 'events_removed_before') * 1000000000 AS earliest,
    (SELECT groupUniqArray(name) FROM (
        SELECT value AS name FROM $store.names WHERE field = 'loop' AND seen_at > now() - $day
        UNION ALL SELECT toString(loop) FROM $store.runs_1h WHERE slot > now() - $day
        UNION ALL SELECT arrayJoin(loops) FROM $store.marks WHERE made_at > now() - $day
    )) AS known,
    fault = '' AND sent_loop != '' AND NOT has(known, sent_loop) AS unknown
SELECT *, multiIf(
    fault != '', fault,
    toInt64OrZero(sent_started_at) BETWEEN 1 AND earliest - 1, 'too_old',
    unknown AND length(known) + dense_rank() OVER (PARTITION BY unknown ORDER BY sent_loop) > $most, 'too_many_loops',
    '') AS refusal
FROM ($records)
