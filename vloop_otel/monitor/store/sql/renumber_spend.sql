-- A model call after a check pays for the next attempt, but its sender cannot know whether there will be one.
-- So it is recorded with the attempt that was checked, or with none, and moves on once the next has opened.
INSERT INTO events
WITH
steps AS
(
    SELECT
        *,
        maxIf(attempt, kind != 'usage') OVER so_far AS opened,
        maxIf(attempt, kind IN ('check', 'attempt')) OVER so_far AS checked,
        maxIf(attempt, kind != 'usage') OVER (PARTITION BY loop, started_at, run_id) AS last
    FROM events FINAL
    WHERE $scope AND (
        kind IN ('generate', 'check', 'attempt')
        OR kind = 'usage' AND stage = '' AND candidate = '' AND duration_s IS NOT NULL
    )
    WINDOW so_far AS (PARTITION BY loop, started_at, run_id ORDER BY ts, id)
),
numbered AS (SELECT *, toUInt32(least(opened + (checked = opened), last)) AS counted FROM steps)
SELECT * EXCEPT (opened, checked, last, counted) REPLACE (counted AS attempt)
FROM (SELECT * FROM numbered WHERE kind = 'usage' AND counted > attempt)
