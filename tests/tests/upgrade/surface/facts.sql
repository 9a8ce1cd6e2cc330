-- A line for each thing that a program may rely on. Adding an object, a last column, or a last argument with a
-- default only adds lines. Public is all of df and net, and what the reference lists of outlast.
SET LOCAL jit = off;
WITH schema AS (
    SELECT oid, nspname FROM pg_namespace WHERE nspname IN ('df', 'net', 'outlast')
), grantee AS (
    SELECT rolname FROM pg_roles WHERE rolname IN ('stranger', 'runner', 'caller', 'admin', 'sender', 'net_admin')
), function AS (
    SELECT p.*, nspname || '.' || proname AS name
    FROM pg_proc AS p JOIN schema AS s ON s.oid = pronamespace
    WHERE CASE nspname WHEN 'outlast' THEN proname !~ '^_' AND proargnames[1] IS DISTINCT FROM 'caller'
          -- Those with an underscore are internal, unless pg_net has them too.
          ELSE proname !~ '^_' OR proname IN ('_await_response', '_encode_url_with_params_array', '_http_collect_response', '_urlencode_string') END
), argument AS (
    SELECT f.oid, a.name, a.type::regtype, is_input, row_number() OVER (PARTITION BY f.oid, is_input ORDER BY n) AS position,
           pg_get_function_arg_default(f.oid, n::int) AS fallback
    FROM function AS f, unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes) WITH ORDINALITY AS a (type, name, mode, n),
         LATERAL (SELECT coalesce(mode, 'i') IN ('i', 'b', 'v')) AS i (is_input)
), form AS (
    -- A function can be called with any number of its defaults left out.
    SELECT f.*, given, types, format('%s(%s)', name, arguments) AS call
    FROM function AS f, generate_series(pronargs - pronargdefaults, pronargs::int) AS given, LATERAL (
        SELECT string_agg(concat_ws(' ', a.name, type), ', ' ORDER BY position), array_agg(type ORDER BY position)
        FROM argument AS a WHERE a.oid = f.oid AND is_input AND position <= given
    ) AS prefix (arguments, types)
), relation AS (
    SELECT c.oid, relkind, nspname || '.' || relname AS name
    FROM pg_class AS c JOIN schema AS s ON s.oid = relnamespace
    WHERE CASE nspname WHEN 'outlast' THEN relkind IN ('v', 'c') AND relname !~ '^_' OR relname = 'endpoint_pause'
          ELSE relkind IN ('r', 'v', 'c', 'S') END
), setting AS (
    SELECT * FROM pg_settings WHERE name ~ '^(outlast|pg_net|pg_durable)[.]'
)
SELECT format('%s returns %s%s', call, CASE WHEN proretset THEN 'SETOF ' END, prorettype::regtype) FROM form
UNION ALL
SELECT call || ' is not ambiguous' FROM (SELECT call, count(*) OVER (PARTITION BY name, types) FROM form) AS f WHERE count = 1
UNION ALL
SELECT format('%s defaults %s to %s', call, a.name, fallback)
FROM form JOIN argument AS a USING (oid) WHERE is_input AND position <= given AND fallback IS NOT NULL
UNION ALL
SELECT format('%s gives column %s, %s %s', call, position, a.name, type) FROM form JOIN argument AS a USING (oid) WHERE NOT is_input
UNION ALL
SELECT format('%s %s.%s %s gives %s by %s', oprleft::regtype, oprnamespace::regnamespace, oprname, oprright::regtype, oprresult::regtype, f.name)
FROM pg_operator JOIN function AS f ON f.oid = oprcode
UNION ALL
SELECT format('%s has column %s, %s %s', name, row_number() OVER (PARTITION BY oid ORDER BY attnum), attname, format_type(atttypid, atttypmod))
FROM relation JOIN pg_attribute ON attrelid = oid WHERE attnum > 0 AND NOT attisdropped
UNION ALL
SELECT format('%s.%s defaults to %s', name, attname, pg_get_expr(adbin, adrelid))
FROM relation AS r JOIN pg_attribute ON attrelid = r.oid JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE pg_get_expr(adbin, adrelid) !~ '[.]_'
UNION ALL
SELECT format('%s is a type of kind %s over %s, with %s', t.oid::regtype, typtype, typbasetype::regtype, enumlabel)
FROM pg_type AS t JOIN schema AS s ON s.oid = typnamespace LEFT JOIN pg_enum ON enumtypid = t.oid WHERE typtype IN ('d', 'e')
UNION ALL
SELECT fdwname || ' is a foreign-data wrapper' FROM pg_foreign_data_wrapper
UNION ALL
SELECT format('%s may %s %s', rolname, privilege, nspname)
FROM grantee, schema, unnest('{USAGE, USAGE WITH GRANT OPTION}'::text[]) AS privilege WHERE has_schema_privilege(rolname, oid, privilege)
UNION ALL
SELECT format('%s may %s %s', rolname, privilege, call)
FROM grantee, form, unnest('{EXECUTE, EXECUTE WITH GRANT OPTION}'::text[]) AS privilege WHERE has_function_privilege(rolname, oid, privilege)
UNION ALL
SELECT format('%s may %s %s', rolname, privilege, name)
FROM grantee, relation, unnest('{SELECT, INSERT, UPDATE, DELETE, SELECT WITH GRANT OPTION}'::text[]) AS privilege
WHERE relkind <> 'c' AND has_table_privilege(rolname, oid, privilege)
UNION ALL
SELECT format('%s may %s %s.%s', rolname, privilege, name, attname)
FROM grantee, relation JOIN pg_attribute ON attrelid = oid, unnest('{SELECT, INSERT, UPDATE}'::text[]) AS privilege
WHERE relkind IN ('r', 'v') AND attnum > 0 AND has_column_privilege(rolname, oid, attnum, privilege)
UNION ALL
SELECT format('%s is a %s in %L, set at %s, and %L by default', name, vartype, unit, context, boot_val) FROM setting
UNION ALL
SELECT format('%s takes %s', name, unnest(enumvals)) FROM setting
UNION ALL
SELECT format('%s takes %s', name, bound)
FROM setting, unnest(:bounds::text[]) AS bound WHERE bound::float8 BETWEEN min_val::float8 AND max_val::float8
