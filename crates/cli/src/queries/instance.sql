-- Everything about instance $1, from one snapshot. With $2, stored JSON comes as clipped text for display, since a
-- browser would round its numbers.
WITH history AS MATERIALIZED (
    SELECT *, extract(epoch FROM ended_at - started_at) AS seconds FROM df.history($1)
), latest AS (
    SELECT DISTINCT ON (node_id) node_id, attempt, seconds, error FROM history ORDER BY node_id, sequence DESC
)
SELECT json_build_object(
    'instance', to_jsonb(r) || jsonb_build_object(
        'seconds', extract(epoch FROM coalesce(r.ended_at, clock_timestamp()) - r.started_at),
        'input', CASE WHEN $2 THEN to_jsonb(left(jsonb_pretty(r.input), 20000)) ELSE r.input END,
        'result', CASE WHEN $2 THEN to_jsonb(left(jsonb_pretty(r.result), 20000)) ELSE r.result END,
        'output', CASE WHEN r.status <> 'completed' THEN r.output END),
    'nodes', (
        SELECT jsonb_agg(jsonb_build_object(
            'id', n.node_id, 'kind', n.node_type, 'query', n.query, 'name', n.result_name, 'left', n.left_node,
            'right', n.right_node, 'status', n.inferred_status, 'attempt', l.attempt,
            'seconds', CASE WHEN n.inferred_status IN ('completed', 'failed') THEN l.seconds END,
            'error', CASE WHEN n.inferred_status = 'failed' THEN l.error END) ORDER BY n.node_id COLLATE "C")
        FROM df.instance_nodes($1) AS n LEFT JOIN latest AS l USING (node_id)),
    'history', (
        SELECT coalesce(jsonb_agg(to_jsonb(h) - 'age' - 'node_age' || jsonb_build_object(
            'result', CASE WHEN $2 THEN to_jsonb(left(jsonb_pretty(h.result), 4000)) ELSE h.result END) ORDER BY sequence), '[]')
        FROM (SELECT *, row_number() OVER (ORDER BY sequence DESC) AS age,
                     row_number() OVER (PARTITION BY node_id ORDER BY sequence DESC) AS node_age
              FROM history) AS h
        WHERE NOT $2 OR age <= 300 OR node_age = 1),
    'waiting', (SELECT coalesce(jsonb_agg(to_jsonb(w) - 'instance_id'), '[]') FROM df.waiting AS w WHERE w.instance_id = $1),
    'progress', (SELECT coalesce(jsonb_agg(p), '[]') FROM df.progress($1) AS p)
)::text
FROM df.runs AS r
WHERE r.id = $1
