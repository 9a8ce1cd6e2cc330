-- Views, policies and functions that roles already use now call these. ALTER DEFAULT PRIVILEGES may have closed them.
DO $$
DECLARE
    closed regprocedure;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOR closed IN
        SELECT oid FROM unnest('{outlast._belongs_to, outlast._set_usage, outlast._is_applying, net._webhook_request}'::regproc[]::oid[]
                               || 'outlast._role(bigint, oid, text, bigint)'::regprocedure::oid) AS oid
        WHERE NOT has_function_privilege('public', oid, 'EXECUTE')
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', closed);
    END LOOP;
END
$$;
