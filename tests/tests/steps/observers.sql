CREATE SCHEMA observer;

-- Every relation of the application with its rows, or a sequence's position.
CREATE FUNCTION observer.state() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE relation record; contents text;
BEGIN
    FOR relation IN
        SELECT oid::regclass::text AS name, relkind, relowner::regrole AS owner, relacl, obj_description(oid) AS comment
        FROM pg_class WHERE relnamespace IN ('public'::regnamespace, 'shadow'::regnamespace) ORDER BY 1
    LOOP
        contents := NULL;
        IF relation.relkind IN ('r', 'm') THEN
            EXECUTE format('SELECT string_agg(t::text, '' '' ORDER BY t::text) FROM %s AS t', relation.name) INTO contents;
        ELSIF relation.relkind = 'S' THEN
            contents := pg_sequence_last_value(relation.name);
        END IF;
        RETURN NEXT concat(relation, ' ', contents);
    END LOOP;
END $$;

-- A process's advisory locks, and its locks on the application's relations.
CREATE FUNCTION observer.locks(process int) RETURNS text LANGUAGE sql SECURITY DEFINER AS $$
    SELECT string_agg(concat_ws(' ', locktype, c.relname, l.classid, l.objid, mode), ', ' ORDER BY locktype, c.relname, l.objid, mode)
    FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
    WHERE pid = process AND (locktype = 'advisory' OR c.relnamespace = 'public'::regnamespace)
$$;
GRANT USAGE ON SCHEMA observer TO PUBLIC;
