-- Being a logical subscriber. The publisher's rows keep its stamp, and so are held until they are adopted.

CREATE VIEW outlast._subscribed AS
SELECT s.oid AS subscription, s.subname AS name, s.subenabled AS is_enabled, c.oid::regclass AS relation,
       age(r.xmin) <= 0 AS is_new, r.srsubstate = 'i' AS awaits_copy
FROM pg_subscription AS s
JOIN pg_subscription_rel AS r ON r.srsubid = s.oid
JOIN pg_class AS c ON c.oid = r.srrelid
WHERE c.oid IN (SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'pg_outlast')
  -- Any other subscription fails at its first row, and must not let its owner move our sequences.
  AND (pg_has_role(s.subowner, c.relowner, 'MEMBER') OR has_table_privilege(s.subowner, c.oid, 'INSERT'))
  -- Variables are nobody's work, and have no ids.
  AND c.oid <> 'df.vars'::regclass;
COMMENT ON VIEW outlast._subscribed IS 'The tables of ours that a subscription fills. New ones were added by this transaction.';

CREATE FUNCTION outlast._become_subscriber() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target record;
    has_rows boolean;
BEGIN
    IF NOT EXISTS (SELECT FROM outlast._subscribed WHERE is_new) THEN
        RETURN;
    END IF;
    FOR target IN
        SELECT * FROM outlast._subscribed AS s
        WHERE s.is_new AND s.awaits_copy
          AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = s.relation AND tgname = 'keep_local')
    LOOP
        EXECUTE format('SELECT EXISTS (SELECT FROM %s)', target.relation) INTO has_rows;
        CONTINUE WHEN NOT has_rows;
        -- Both sides counted from 1, so the copy would put one instance's signals and values into another. An error
        -- would leave the new slot on the publisher. PostgreSQL ignores the changes to a table that has no row here.
        DELETE FROM pg_subscription_rel
        WHERE srsubid = target.subscription AND srsubstate = 'i'
          AND srrelid IN (SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'pg_outlast');
        RAISE WARNING USING MESSAGE = format('the tables of pg_outlast were left out of subscription "%s"', target.name),
            DETAIL = format('Table %s has rows already, whose ids the publisher may have used too.', target.relation),
            HINT = 'To receive the publisher''s work, drop and create the extension here, and refresh the publication.';
        RETURN;
    END LOOP;
    -- Sequences are not replicated. The distance is random, since the publisher may once have moved its own.
    PERFORM setval(seqrelid, nextval(seqrelid) + (1::bigint << 40) + (random() * (1::bigint << 43))::bigint)
    FROM pg_sequence WHERE seqrelid IN (SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'pg_outlast');
END
$$;
COMMENT ON FUNCTION outlast._become_subscriber IS 'Runs after CREATE or ALTER SUBSCRIPTION, and keeps both sides'' ids apart.';

CREATE FUNCTION outlast._is_applying() RETURNS boolean SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    RETURN pg_replication_origin_session_is_setup();
COMMENT ON FUNCTION outlast._is_applying IS 'Whether this session is applying a publisher''s changes.';

CREATE FUNCTION outlast._keep_local() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$ BEGIN RETURN NULL; END $$;
COMMENT ON FUNCTION outlast._keep_local IS 'Ignores a publisher''s change to a table that describes one server.';

CREATE FUNCTION outlast._make_way() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- With the schema, since a role that a blanket GRANT lets execute this could put it on a table of its own.
    CASE TG_TABLE_SCHEMA || '.' || TG_TABLE_NAME
    WHEN 'outlast.definition' THEN
        -- Instances find these by id, and go on.
        UPDATE outlast.definition SET name = format('%s (replaced %s)', name, id)
        WHERE name = NEW.name AND version >= NEW.version
          AND EXISTS (SELECT FROM outlast.definition WHERE name = NEW.name AND version = NEW.version);
    WHEN 'outlast.workflow' THEN
        DELETE FROM outlast.workflow WHERE name = NEW.name;
        DELETE FROM outlast.workflow_grant WHERE workflow = NEW.name AND stamp = outlast._stamp();
    WHEN 'outlast.queue' THEN DELETE FROM outlast.queue WHERE name = NEW.name;
    WHEN 'outlast.schedule' THEN DELETE FROM outlast.schedule WHERE name = NEW.name;
    WHEN 'outlast.submission' THEN DELETE FROM outlast.submission WHERE workflow = NEW.workflow AND key = NEW.key;
    WHEN 'outlast.signal_key' THEN DELETE FROM outlast.signal_key WHERE instance = NEW.instance AND key = NEW.key;
    WHEN 'outlast.request_key' THEN DELETE FROM outlast.request_key WHERE owner_name = NEW.owner_name AND key = NEW.key;
    WHEN 'df.vars' THEN DELETE FROM df.vars WHERE owner = NEW.owner AND name = NEW.name;
    END CASE;
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION outlast._make_way IS 'Gives a name or key that both sides use to the publisher, whose row would otherwise stop replication.';
REVOKE ALL ON FUNCTION outlast._become_subscriber, outlast._make_way FROM PUBLIC;

-- ENABLE REPLICA only saves time. It can't replace the condition: people set session_replication_role for other
-- reasons, and pg_restore --disable-triggers ends by enabling every trigger for ordinary sessions.
DO $$
DECLARE
    t record;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOR t IN
        SELECT 'keep_local' AS name, 'INSERT OR UPDATE OR DELETE' AS events, 'The publisher''s rows stay out.' AS purpose,
               unnest('{outlast.installation, outlast.egress_refusal, outlast.endpoint_pause, outlast.queue_start,
                        outlast.queue_change}'::regclass[]) AS relation
        UNION ALL
        SELECT 'make_way', 'INSERT', 'The publisher''s row replaces one with its key.',
               unnest('{outlast.definition, outlast.workflow, outlast.queue, outlast.schedule, outlast.submission,
                        outlast.signal_key, outlast.request_key, df.vars}'::regclass[])
    LOOP
        EXECUTE format('CREATE TRIGGER %1$s BEFORE %2$s ON %3$s FOR EACH ROW WHEN (outlast._is_applying()) '
                       'EXECUTE FUNCTION outlast._%1$s()', t.name, t.events, t.relation);
        EXECUTE format('ALTER TABLE %s ENABLE REPLICA TRIGGER %s', t.relation, t.name);
        EXECUTE format('COMMENT ON TRIGGER %s ON %s IS %L', t.name, t.relation, t.purpose);
    END LOOP;
END
$$;
