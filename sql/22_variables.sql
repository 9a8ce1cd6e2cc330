CREATE TABLE df.vars (
    name text NOT NULL,
    value text,
    owner regrole NOT NULL DEFAULT outlast._me(),
    PRIMARY KEY (owner, name)
) USING heap;
COMMENT ON TABLE df.vars IS 'Each role''s variables, for {name} in its workflows.';
ALTER TABLE df.vars ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON df.vars USING (owner = outlast._me());
COMMENT ON POLICY own ON df.vars IS 'A role has only its own variables.';
-- A dropped role would be dumped as a bare number, which may be somebody else in another cluster.
SELECT pg_catalog.pg_extension_config_dump('df.vars', 'WHERE owner::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)');

CREATE FUNCTION df.setvar(name text, value text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_setvar_wrapper';
COMMENT ON FUNCTION df.setvar IS 'Sets one of the current role''s variables.';

CREATE FUNCTION df.getvar(name text) RETURNS text STRICT
    RETURN (SELECT v.value FROM df.vars AS v WHERE v.owner = outlast._me() AND v.name = getvar.name);
COMMENT ON FUNCTION df.getvar IS 'One of the current role''s variables, or NULL.';

CREATE FUNCTION df.unsetvar(name text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_unsetvar_wrapper';
COMMENT ON FUNCTION df.unsetvar IS 'Removes one of the current role''s variables.';

CREATE FUNCTION df.clearvars() RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_clearvars_wrapper';
COMMENT ON FUNCTION df.clearvars IS 'Removes all of the current role''s variables.';
