-- Keeps of each record's attributes what admission would, in the same spelling. Only the hash of a cut value differs.
WITH
    JSONExtractKeysAndValuesRaw(sent_attributes) AS given,
    arraySlice(arrayFilter(
        (p, nth) -> nth = 1 AND match(p.1, '^$key$$') AND NOT has($reserved, p.1) AND match(p.2, '^("[^"]|[-0-9tf])'),
        given, arrayEnumerateUniq(given.1)
    ), 1, $most) AS allowed,
    arraySort(arrayMap(p -> (p.1, if(startsWith(p.2, '"'), JSONExtractString(p.2), p.2)), allowed)) AS pairs,
    arrayMap(p -> concat('"', p.1, '":"', replaceRegexpAll(
        if(lengthUTF8(p.2) > $longest OR p.2 = '$other' OR match(p.2, '\\pC'),
            concat(leftUTF8(replaceRegexpAll(p.2, '\\pC', ' '), $longest - 18), ' #', lower(hex(sipHash64(p.2)))), p.2),
        '["\\\\]', '\\\\\\0'), '"'), pairs) AS members,
    concat('{', arrayStringConcat(members, ','), '}') AS kept,
    JSONType(sent_attributes) = 'Object' AS is_object,
    -- Only an object that was sent empty removes a run's earlier attributes.
    replaceRegexpOne(kept, '^[{][}]$$', if(is_object AND empty(given), '{}', '')) AS valid_attributes,
    sent_attributes != '' AND NOT is_object OR JSONExtractKeysAndValuesRaw(kept) != arraySort(given) AS attributes_changed
