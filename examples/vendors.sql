CREATE TABLE vendors (name text PRIMARY KEY, total numeric NOT NULL);
