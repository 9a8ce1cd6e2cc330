-- The overview, in 60 buckets of width $1.
SELECT json_build_object(
    'activity', (SELECT json_agg(a) FROM df.activity($1::text::interval, 60) AS a),
    'health', (SELECT json_agg(h) FROM outlast.health() AS h),
    'workers', (SELECT coalesce(json_agg(w ORDER BY w.kind, w.pid), '[]') FROM outlast.workers AS w)
)::text
