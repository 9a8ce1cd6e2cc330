-- The one rule for a row's owner, which Store::owner_of applies below SQL. The OID in a row that awaits adoption is
-- another cluster's, so there the name decides. A query over many rows passes `here`, to look it up only once.
CREATE FUNCTION outlast._role(stamp bigint, owner oid, owner_name text, here bigint) RETURNS regrole STABLE
    RETURN CASE WHEN stamp = here THEN owner ELSE to_regrole(quote_ident(owner_name))::oid END;
COMMENT ON FUNCTION outlast._role(bigint, oid, text, bigint)
    IS 'The role that a row belongs to, in the installation whose stamp is given.';

CREATE FUNCTION outlast._role(stamp bigint, owner oid, owner_name text) RETURNS regrole STABLE
    RETURN outlast._role(stamp, owner, owner_name, outlast._stamp());
COMMENT ON FUNCTION outlast._role(bigint, oid, text) IS 'The role that a row belongs to, also before the row is adopted.';

-- Without coalesce the planner would expect one row in 200 to match, though most databases have one owner.
CREATE FUNCTION outlast._belongs_to(who oid, stamp bigint, owner oid, owner_name text, here bigint) RETURNS boolean STABLE
    RETURN coalesce(outlast._role(stamp, owner, owner_name, here) = who, false);
COMMENT ON FUNCTION outlast._belongs_to IS 'Whether a row is this role''s own.';

CREATE FUNCTION outlast._grantee(role_name text) RETURNS text IMMUTABLE STRICT
    RETURN CASE WHEN lower(role_name) = 'public' THEN 'PUBLIC' ELSE quote_ident(role_name) END;
COMMENT ON FUNCTION outlast._grantee IS 'A role''s name as GRANT takes it.';

CREATE FUNCTION outlast._set_usage(p_role text, privileges text[], is_given boolean, with_grant boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee constant text := outlast._grantee(p_role);
    privilege text;
BEGIN
    IF p_role IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'p_role cannot be NULL';
    ELSIF is_given THEN
        FOREACH privilege IN ARRAY privileges LOOP
            EXECUTE format('GRANT %s TO %s %s', privilege, grantee, CASE WHEN with_grant THEN 'WITH GRANT OPTION' END);
        END LOOP;
        RETURN;
    END IF;
    -- Backwards, so that a role that revokes its own grant can reach the schemas until the end.
    FOR n IN REVERSE cardinality(privileges)..1 LOOP
        BEGIN
            EXECUTE format('REVOKE %s FROM %s CASCADE', privileges[n], grantee);
        EXCEPTION WHEN insufficient_privilege THEN
            -- The caller never had this one, and so never granted it.
        END;
    END LOOP;
END
$$;
COMMENT ON FUNCTION outlast._set_usage IS 'Grants or revokes each of these privileges, with the caller''s own rights.';
