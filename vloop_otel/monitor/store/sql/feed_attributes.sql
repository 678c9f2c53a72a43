-- Keeps of each record's attributes what admission would, in the same spelling. Only the hash of a cut value differs.
SELECT *,
    if(empty(members), if(JSONType(sent_attributes) = 'Object' AND empty(given), '{}', ''),
        concat('{', arrayStringConcat(members, ','), '}')) AS valid_attributes,
    sent_attributes != '' AND (valid_attributes = '' OR JSONExtractKeysAndValuesRaw(valid_attributes) != arraySort(given))
        AS attributes_changed
FROM (
    SELECT *, arrayMap(p -> concat('"', p.1, '":"', replaceRegexpAll(
        if(lengthUTF8(p.2) > $longest OR p.2 = '$other' OR match(p.2, '\\pC'),
            concat(leftUTF8(replaceRegexpAll(p.2, '\\pC', ' '), $longest - 18), ' #', lower(hex(sipHash64(p.2)))), p.2),
        '["\\\\]', '\\\\\\0'), '"'), pairs) AS members
    FROM (
        SELECT *, JSONExtractKeysAndValuesRaw(sent_attributes) AS given,
            arraySort(arrayMap(p -> (p.1, if(startsWith(p.2, '"'), JSONExtractString(p.2), p.2)), arraySlice(arrayFilter(
                (p, nth) -> nth = 1 AND match(p.1, '^$key$$') AND NOT has($reserved, p.1) AND match(p.2, '^("[^"]|[-0-9tf])'),
                given, arrayEnumerateUniq(given.1)
            ), 1, $most))) AS pairs
        FROM ($records)
    )
)
