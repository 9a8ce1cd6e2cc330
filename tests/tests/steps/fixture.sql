CREATE TABLE item (id serial PRIMARY KEY, name text UNIQUE, n int CHECK (n >= 0));
INSERT INTO item (name, n) VALUES ('a', 1), ('b', 2), ('c', 3);
CREATE TABLE part (item int REFERENCES item DEFERRABLE INITIALLY DEFERRED);
CREATE TABLE note (body text);
CREATE TABLE counter AS SELECT 0 AS n;
CREATE TABLE big WITH (parallel_workers = 2) AS SELECT generate_series(1, 200) AS n;
CREATE TABLE secret (owner name, body text);
INSERT INTO secret VALUES ('app', 'mine'), ('other', 'theirs');
ALTER TABLE secret ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON secret USING (owner IN (current_user, current_setting('app.owner', true)));
CREATE SEQUENCE ticket CACHE 5;
CREATE TYPE mood AS ENUM ('sad', 'fine');
CREATE DOMAIN small AS int CHECK (VALUE < 10);
CREATE SCHEMA shadow;
CREATE TABLE shadow.note (body text);
GRANT USAGE ON SCHEMA shadow TO hat;
GRANT ALL ON ALL TABLES IN SCHEMA public TO hat;

CREATE FUNCTION jot(body text) RETURNS text LANGUAGE sql AS 'INSERT INTO public.note VALUES (body) RETURNING body';

-- A row of `late` is a statement, which a deferred trigger runs at the commit.
CREATE TABLE late (statement text);
CREATE FUNCTION run_late() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN EXECUTE NEW.statement; RETURN NULL; END';
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION run_late();

CREATE FUNCTION increment(guard text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE seen int;
BEGIN
    EXECUTE guard;
    SELECT n INTO seen FROM counter;
    UPDATE counter SET n = seen + 1;
END $$;

CREATE PROCEDURE batches(INOUT last int) LANGUAGE plpgsql AS $$
DECLARE i int;
BEGIN
    FOR i IN SELECT generate_series(1, 3) LOOP
        PERFORM jot('batch ' || 6 / (last - i));
        PERFORM pg_notify('news', 'batch ' || i);
        COMMIT;
    END LOOP;
END $$;
