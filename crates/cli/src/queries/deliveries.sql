-- A page of $3 net requests before id $2: all, or those that are queued, dead or finished ($1). Headers and request
-- bodies may hold secrets, and are left out. A resent request still has its old response, so the queue comes first.
SELECT DISTINCT ON (d.id) d.id::text AS id, d.state, d.method, d.url, d.status_code, d.error_msg, d.at, d.content,
       (SELECT coalesce(jsonb_agg(to_jsonb(a) || jsonb_build_object('content', left(a.content, 2000)) ORDER BY a.started_at), '[]')
        FROM net.http_attempts AS a WHERE a.request_id = d.id) AS attempts
FROM (SELECT coalesce($2::text::bigint, 9223372036854775807) AS id, $3::integer AS size) AS page, LATERAL (
    (SELECT id, 1 AS rank, 'queued' AS state, method::text, left(url, 500) AS url, NULL::integer AS status_code,
            NULL AS error_msg, due AS at, NULL AS content
     FROM net.http_request_queue WHERE id < page.id AND coalesce($1::text, 'queued') = 'queued' ORDER BY id DESC LIMIT page.size)
    UNION ALL
    (SELECT id, 2, 'dead', method, left(url, 500), status_code, error_msg, failed_at, NULL
     FROM net.http_dead_letters WHERE id < page.id AND coalesce($1, 'dead') = 'dead' ORDER BY id DESC LIMIT page.size)
    UNION ALL
    (SELECT id, 3, 'finished', NULL, NULL, status_code, error_msg, created, left(content, 2000)
     FROM net._http_response AS r
     WHERE id < page.id AND coalesce($1, 'finished') = 'finished'
       AND NOT EXISTS (SELECT FROM net.http_dead_letters WHERE id = r.id)
     ORDER BY id DESC LIMIT page.size)
) AS d
ORDER BY d.id DESC, d.rank, d.at DESC
LIMIT $3
