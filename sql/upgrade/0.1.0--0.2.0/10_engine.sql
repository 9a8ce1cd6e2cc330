ALTER TABLE outlast.instance ADD versions bigint[];
