-- The checks that need no pg_outlast, in the order in which they must be mended.
SELECT name, CASE WHEN is_fine THEN 'ok' ELSE 'error' END AS status,
       CASE WHEN is_fine THEN fine ELSE wrong END AS detail, CASE WHEN NOT is_fine THEN fix END AS hint
FROM (VALUES
    ('files', EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pg_outlast'),
     'pg_outlast is installed on the server.', 'pg_outlast is not installed on the server.',
     'Install its package there, or run make install with this server''s PG_CONFIG.'),
    -- Only a preloaded library defines its settings, and any role may read them.
    ('preload', EXISTS (SELECT FROM pg_settings WHERE name = 'outlast.enabled'),
     'The library is preloaded.', 'pg_outlast is not in shared_preload_libraries, or the server was not restarted.',
     'Add pg_outlast to shared_preload_libraries in postgresql.conf, and restart the server.'),
    ('extension', EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_outlast'),
     format('The extension is in database %I.', current_database()),
     format('The extension is not in database %I.', current_database()),
     'As a superuser: CREATE EXTENSION pg_outlast;'),
    ('grant', (SELECT count(*) = 2 FROM pg_namespace WHERE nspname IN ('df', 'outlast') AND has_schema_privilege(oid, 'USAGE')),
     format('Role %I may run workflows.', current_user), format('Role %I may not run workflows.', current_user),
     format('As a superuser: SELECT df.grant_usage(%L);', current_user))
) AS checks (name, is_fine, fine, wrong, fix)
