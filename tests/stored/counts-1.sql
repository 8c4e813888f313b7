BEGIN TRANSACTION;
CREATE TABLE tlbandit_clicks (name TEXT, token TEXT, worker TEXT, time REAL, PRIMARY KEY (name, token));
CREATE TABLE tlbandit_own (worker TEXT, item TEXT, shown REAL, reward REAL, PRIMARY KEY (worker, item));
CREATE TABLE tlbandit_stores (name TEXT PRIMARY KEY, format INTEGER, identity TEXT, version INTEGER);
INSERT INTO "tlbandit_stores" VALUES('tlbandit',1,'dd0eb3f5ec8917634e3f0aa927fc2784',2);
CREATE TABLE tlbandit_totals
       (name TEXT, item TEXT, shown REAL, reward REAL, version INTEGER, PRIMARY KEY (name, item));
INSERT INTO "tlbandit_totals" VALUES('tlbandit','"a"',1.0,1.0,2);
INSERT INTO "tlbandit_totals" VALUES('tlbandit','7',2.0,0.5,2);
CREATE TABLE tlbandit_workers (worker TEXT PRIMARY KEY, number INTEGER);
CREATE INDEX tlbandit_changes ON tlbandit_totals (name, version);
CREATE INDEX tlbandit_click_times ON tlbandit_clicks (time);
COMMIT;
