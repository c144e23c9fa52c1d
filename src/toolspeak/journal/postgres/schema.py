"""The journal's tables in PostgreSQL. They are a stored format, and lie in a schema of their own."""

from toolspeak.journal.sql.responses import ROW_SIZE

VERSION = 1
TABLES = f"""
CREATE TABLE version AS SELECT {VERSION} AS version;
CREATE TABLE conversations (id text PRIMARY KEY, used double precision NOT NULL);
CREATE INDEX ON conversations (used);
CREATE TABLE turns (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text NOT NULL UNIQUE,
    conversation text NOT NULL REFERENCES conversations ON DELETE CASCADE,
    summary bytea NOT NULL,
    written bytea NOT NULL,
    details bytea NOT NULL,
    size bigint GENERATED ALWAYS AS (length(summary) + length(written) + length(details) + {ROW_SIZE}) STORED
);
CREATE INDEX ON turns (conversation, number);
CREATE TABLE turn_teams (turn bigint PRIMARY KEY REFERENCES turns ON DELETE CASCADE, team text NOT NULL);
CREATE TABLE keys (key text PRIMARY KEY, turn bigint NOT NULL REFERENCES turns ON DELETE CASCADE);
CREATE INDEX ON keys (turn);
CREATE TABLE prompts (
    turn bigint PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    conversation text NOT NULL,
    shared bigint NOT NULL,
    rest bytea NOT NULL,
    tools bytea,
    size bigint GENERATED ALWAYS AS (length(rest) + coalesce(length(tools), 0) + {ROW_SIZE}) STORED
);
CREATE INDEX ON prompts (conversation, turn);
CREATE TABLE steps (
    turn bigint PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    parent text NOT NULL,
    answer_key text NOT NULL,
    words text NOT NULL,
    size bigint GENERATED ALWAYS AS (octet_length(words) + {ROW_SIZE}) STORED
);
CREATE INDEX ON steps (parent);
CREATE INDEX ON steps (answer_key);
CREATE TABLE inputs (
    turn bigint PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    conversation text NOT NULL,
    size bigint NOT NULL,
    words text NOT NULL,
    results text NOT NULL,
    messages bytea NOT NULL
);
CREATE INDEX ON inputs (conversation);
CREATE TABLE running (id text PRIMARY KEY, record bytea NOT NULL);
CREATE TABLE running_in (id text PRIMARY KEY REFERENCES running ON DELETE CASCADE, gateway text NOT NULL);
CREATE TABLE links (
    digest bytea PRIMARY KEY,
    parent bytea REFERENCES links,
    item bytea NOT NULL,
    size bigint GENERATED ALWAYS AS (length(item) + {ROW_SIZE}) STORED
);
CREATE INDEX ON links (parent);
CREATE TABLE responses (
    id text PRIMARY KEY,
    used double precision NOT NULL,
    history bytea REFERENCES links,
    body bytea NOT NULL REFERENCES links
);
CREATE INDEX ON responses (used);
CREATE INDEX ON responses (history);
CREATE INDEX ON responses (body);
CREATE TABLE response_teams (response text PRIMARY KEY REFERENCES responses ON DELETE CASCADE, team text NOT NULL);

-- PostgreSQL's own sizes do not fall when rows are deleted, so the journal counts its bytes itself.
CREATE TABLE sizes AS SELECT unnest(ARRAY['turns', 'prompts', 'steps', 'inputs', 'links']) AS name, 0::bigint AS size;
CREATE VIEW links_size AS SELECT size FROM sizes WHERE name = 'links';
CREATE FUNCTION count_size() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE toolspeak.sizes SET size = size + coalesce(NEW.size, 0) - coalesce(OLD.size, 0) WHERE name = TG_TABLE_NAME;
    RETURN NULL;
END $$;
CREATE TRIGGER count_size AFTER INSERT OR DELETE ON turns FOR EACH ROW EXECUTE FUNCTION count_size();
CREATE TRIGGER count_size AFTER INSERT OR DELETE ON prompts FOR EACH ROW EXECUTE FUNCTION count_size();
CREATE TRIGGER count_size AFTER INSERT OR DELETE ON steps FOR EACH ROW EXECUTE FUNCTION count_size();
CREATE TRIGGER count_size AFTER INSERT OR DELETE ON inputs FOR EACH ROW EXECUTE FUNCTION count_size();
CREATE TRIGGER count_size AFTER INSERT OR DELETE ON links FOR EACH ROW EXECUTE FUNCTION count_size();

-- The queries are the same for both databases, and this is SQLite's name for strpos.
CREATE FUNCTION instr(text, text) RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT strpos($1, $2)';
"""
