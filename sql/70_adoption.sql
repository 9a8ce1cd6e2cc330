-- A table takes part in adoption by having a column "stamp", and "owner" and "owner_name" if its rows are a role's.
CREATE VIEW outlast._stamped AS
SELECT c.oid::regclass AS relation,
       EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'owner_name') AS is_owned
FROM pg_class AS c
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE n.nspname IN ('outlast', 'net') AND c.relkind = 'r'
  AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'stamp')
  AND EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e');
COMMENT ON VIEW outlast._stamped IS 'The tables whose rows say which installation they belong to.';

CREATE FUNCTION outlast._holds_foreign_rows() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relation regclass;
    held boolean;
BEGIN
    -- Restored rows come first in their tables, so a sample tells.
    FOR relation IN SELECT s.relation FROM outlast._stamped AS s LOOP
        EXECUTE format('SELECT bool_or(stamp <> $1) FROM (SELECT stamp FROM %s LIMIT 1000) AS sample', relation)
            INTO held USING outlast._stamp();
        IF held THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;
COMMENT ON FUNCTION outlast._holds_foreign_rows IS 'Whether rows of another installation await adoption.';
REVOKE ALL ON FUNCTION outlast._holds_foreign_rows FROM PUBLIC;

CREATE FUNCTION outlast.adopt() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    here constant bigint := outlast._stamp();
    -- Stands for a role or database that doesn't exist here. Its work fails, and says so.
    nobody constant oid := 4294967295;
    stamped record;
    changed bigint;
    adopted bigint := 0;
BEGIN
    UPDATE outlast.cursor AS c
    SET owner = coalesce(to_regrole(quote_ident(i.owner_name))::oid, nobody),
        target = CASE WHEN c.target = 0 OR i.database = current_database() THEN 0::oid
                      ELSE coalesce((SELECT oid FROM pg_database WHERE datname = i.database), nobody) END
    FROM outlast.instance AS i
    WHERE c.stamp <> here AND i.id = outlast._id(c.instance);
    -- Another cluster's transaction ids mean nothing here: such a step's outcome is unknown.
    UPDATE outlast.inbox SET depends_on = -1 WHERE stamp <> here AND depends_on IS NOT NULL;

    FOR stamped IN SELECT * FROM outlast._stamped LOOP
        EXECUTE format('UPDATE %s SET stamp = $1 %s WHERE stamp <> $1', stamped.relation,
                       CASE WHEN stamped.is_owned THEN ', owner = coalesce(to_regrole(quote_ident(owner_name))::oid, $2)' END)
            USING here, nobody;
        GET DIAGNOSTICS changed = ROW_COUNT;
        adopted := adopted + changed;
    END LOOP;
    PERFORM outlast._survey();
    RETURN adopted;
END
$$;
COMMENT ON FUNCTION outlast.adopt IS 'Takes over work from a restore or a TEMPLATE copy, and returns the number of rows.';
REVOKE ALL ON FUNCTION outlast.adopt FROM PUBLIC;

CREATE FUNCTION outlast._follow_renames() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1 s' AS $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN SELECT s.relation FROM outlast._stamped AS s WHERE s.is_owned LOOP
        EXECUTE format('UPDATE %s AS t SET owner_name = r.rolname FROM pg_roles AS r '
                       'WHERE t.stamp = $1 AND r.oid = t.owner AND t.owner_name <> r.rolname', relation)
            USING outlast._stamp();
    END LOOP;
END
$$;
COMMENT ON FUNCTION outlast._follow_renames IS 'Gives rows their owners'' present names, by which a restore finds them.';
REVOKE ALL ON FUNCTION outlast._follow_renames FROM PUBLIC;
