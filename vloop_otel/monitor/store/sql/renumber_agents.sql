-- As renumber.sql, for an agent. One process may have taken a check for one before the first change, or a change for
-- a further one of the same candidate. Both are `usage` events, and here become what they were.
INSERT INTO events
WITH
steps AS
(
    SELECT
        *,
        stage = '' AS changing,
        changing AND NOT lagInFrame(changing) OVER (PARTITION BY loop, run_id ORDER BY ts, id) AS opens
    FROM events FINAL
    WHERE $scope AND (startsWith(candidate, '$changes') OR kind = 'usage' AND stage != '' AND verdict != '')
        AND (loop, run_id) IN (SELECT loop, run_id FROM events WHERE $scope AND resumed)
),
numbered AS
(
    SELECT *, toUInt32(sum(opens) OVER (PARTITION BY loop, run_id ORDER BY ts, id)) AS counted FROM steps
)
SELECT * EXCEPT (changing, opens, counted) REPLACE (
    counted AS attempt,
    multiIf(opens, 'generate', changing, 'usage', 'check') AS kind,
    concat('$changes', substring(run_id, 1, 10), '-', toString(counted)) AS candidate,
    '' AS candidate_sha
)
FROM (SELECT * FROM numbered WHERE counted > attempt)
