-- An embedding pipeline: each new or changed document is sent to a model's API, no faster than its quota allows.
--
--   SELECT df.setvar('api', 'http://127.0.0.1:8080');
--   INSERT INTO documents (body) VALUES ('Kettles boil water.');
--
-- The service takes POST /embeddings with {"input": "..."} and answers {"data": [{"embedding": [...]}]}.

CREATE TABLE documents (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body text NOT NULL, embedding real[]);

-- One run at a time for each document, so that an old text's embedding can't overwrite a newer one's.
SELECT df.create_queue('embeddings', concurrency => 8, partition_concurrency => 1, rate_limit => 20, rate_period => '1 s');

SELECT df.define('embed',
    ('SELECT body FROM documents WHERE id = $input.id' |=> 'document')
    ~> df.if_rows('document',
        (df.expect(df.retry(df.http('{api}/embeddings', 'POST', '{"input": $document.body}',
                                    '{"Content-Type": "application/json"}'))) |=> 'reply')
        ~> 'UPDATE documents
            SET embedding = ARRAY(SELECT jsonb_array_elements($reply.body.data.0.embedding::jsonb)::real)
            WHERE id = $input.id',
        $$SELECT 'deleted meanwhile'$$)
);

CREATE FUNCTION embed_document() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM df.submit('embed', jsonb_build_object('id', NEW.id), queue => 'embeddings', partition_key => NEW.id::text);
    RETURN NULL;
END
$$;

CREATE TRIGGER embed AFTER INSERT OR UPDATE OF body ON documents FOR EACH ROW EXECUTE FUNCTION embed_document();
